"""`trimtab ui`: the web page."""

from pathlib import Path

import click

from trimtab.cli import options

DEFAULT_PORT = 8746


@click.command()
@options.folder
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"On 127.0.0.1; 0 takes any. Default: {DEFAULT_PORT}, or any if that is in use.",
)
@options.cluster
def ui(folder: Path, port: int | None, target: options.Target | None) -> None:
    """Serve a web page of the runs, and print its address."""
    # "trimtab --help" imports this module, and should not wait for aiohttp.
    import asyncio

    from trimtab.workflow.web import server

    with server.listen(DEFAULT_PORT if port is None else port, or_any=port is None) as listener:
        engine = options.engine(folder, target)
        if target:
            engine.summaries(watch=True)  # Report an unreachable cluster here, and not in the page.
        asyncio.run(server.serve(engine, listener, _announce))


def _announce(address: str) -> None:
    click.echo(address)
    click.echo("Open this address in a browser. Ctrl-C stops the page, and no run.", err=True)
