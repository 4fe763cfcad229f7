"""Not built yet."""

import click


@click.command("import")
def import_() -> None:
    """Not built yet."""
    raise NotImplementedError
