"""Not built yet."""

import click


@click.command("metrics")
def metrics_() -> None:
    """Not built yet."""
    raise NotImplementedError
