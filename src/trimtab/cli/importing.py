"""`trimtab import`: writes the workflow for another tool's pipeline."""

import os
import shlex
from pathlib import Path

import click

from trimtab.cli.views import text
from trimtab.errors import UserError
from trimtab.workflow.spec.loading import DEFAULT_FILE


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path), default="dvc.yaml")
@click.option(
    "--to",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help=f"The file to write, or - to print it. Default: {DEFAULT_FILE} beside the pipeline.",
)
def import_(file: Path, to: Path | None) -> None:
    """Write the workflow for a DVC pipeline."""
    from trimtab.workflow.importers.dvc import pipeline

    file = file / "dvc.yaml" if os.path.isdir(file) else file
    printing = to == Path("-")
    target = file.parent if to is None or printing else to
    target = target / DEFAULT_FILE if os.path.isdir(target) else target
    if not Path(os.path.abspath(file)).is_relative_to(os.path.abspath(target.parent)):
        raise UserError(f"--to {target}: the workflow must be in the folder of {file}, or in one above it.")
    conversion = pipeline.convert(file, target)
    if printing:
        click.echo(conversion.text, nl=False)
    else:
        try:
            with open(target, "x", encoding="utf-8") as stream:
                stream.write(conversion.text)
        except FileExistsError:
            raise UserError(f"{target} exists already. Name another file with --to.") from None
    for note in conversion.notes:
        click.echo(text.safe(note), err=True)
    if not printing:
        command = "trimtab run" if target == Path(DEFAULT_FILE) else f"trimtab run {shlex.quote(str(target))}"
        click.echo(
            text.safe(f"Wrote {target}: {text.plural(conversion.tasks, 'task')}. Run it with: {command}")
        )
