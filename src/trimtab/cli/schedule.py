"""`trimtab schedule`: runs at set times."""

import click


@click.command()
def schedule() -> None:
    """Run a workflow on a schedule."""
    raise click.UsageError("It is not built yet.")
