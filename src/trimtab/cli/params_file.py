"""The option `--params FILE`."""

import os

import click

from trimtab.errors import UserError


def _read(context: click.Context, _: click.Parameter, names: tuple[str, ...]) -> dict[str, str]:
    """Each file is read once, here, so it may be a pipe, or be rewritten for the next run."""
    if not names or context.resilient_parsing:
        return {}
    from trimtab.yaml_nodes import read_file

    for name in names:
        if "=" in name and not os.path.exists(name):
            raise UserError(f"--params takes a file. To set one param, write: -p {name}")
    return {click.format_filename(name): read_file(name) for name in names}


option = click.option(
    "--params",
    "given_files",
    multiple=True,
    type=click.Path(readable=False),
    metavar="FILE",
    callback=_read,
    help="Set params from a YAML or JSON file. May be repeated, and -p wins.",
)
