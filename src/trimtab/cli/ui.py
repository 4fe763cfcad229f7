"""`trimtab ui`: the web page."""

import click


@click.command()
def ui() -> None:
    """Serve the web page."""
    raise click.UsageError("It is not built yet.")
