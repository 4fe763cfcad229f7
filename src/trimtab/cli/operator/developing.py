"""`trimtab operator run`."""

from typing import Any

import click

from trimtab.cli.operator.running import run_until_stopped, running_options


@click.command()
@click.argument("app")
@running_options
def run(app: str, **settings: Any) -> None:
    """Install APP's CRDs where permitted, and reconcile until stopped."""
    from trimtab.operator.loading import load_operator

    run_until_stopped(load_operator(app), **settings)


COMMANDS = [run]
