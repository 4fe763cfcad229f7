"""Not built yet."""

import click


@click.command("tag")
def tag_() -> None:
    """Not built yet."""
    raise NotImplementedError
