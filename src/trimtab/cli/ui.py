"""`trimtab ui`: the web page."""

import click

from trimtab.cli import options
from trimtab.workflow.api import Engine

DEFAULT_PORT = 8746


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"On 127.0.0.1; 0 takes any. Default: {DEFAULT_PORT}, or any if that is in use.",
)
@options.with_engine
def ui(port: int | None, engine: Engine) -> None:
    """Serve a web page of the runs, and print its address."""
    # "trimtab --help" imports this module, and should not wait for aiohttp.
    import asyncio

    from trimtab.workflow.web import server

    with server.listen(DEFAULT_PORT if port is None else port, or_any=port is None) as listener:
        engine.check()
        asyncio.run(server.serve(engine, listener, _announce))


def _announce(address: str) -> None:
    click.echo(address)
    click.echo("Open this address in a browser. Ctrl-C stops the page, and no run.", err=True)
