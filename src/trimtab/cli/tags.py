"""`trimtab tag`: gives runs names that people can remember, and lists those names."""

import click

from trimtab.cli import options
from trimtab.cli.views import report, text
from trimtab.errors import UserError
from trimtab.workflow.api import Engine
from trimtab.workflow.api.engine import TagTaken, UnknownRun


@click.command()
@options.run
@click.argument("name", required=False)
@click.option("--move", is_flag=True, help="Take the tag from the run that has it now.")
@click.option("--remove", metavar="NAME", help="Remove this tag. Its run stays.")
@options.as_json
@options.with_engine
def tag(
    run: str | None, name: str | None, move: bool, remove: str | None, as_json: bool, engine: Engine
) -> None:
    """Give RUN the tag NAME, or without NAME, list tags.

    A tag works wherever a run's name does, and gc keeps a tagged run.
    """
    if remove is not None and (run is not None or move):
        raise click.UsageError("--remove takes only the tag's name.")
    if move and name is None:
        raise click.UsageError("--move needs RUN and NAME.")
    if remove is not None:
        done = f"Removed the tag {remove} from {' and '.join(engine.untag(remove))}."
    elif run is not None and name is not None:
        done = _set(engine, run := engine.summary(run).run, name, move)
    else:
        return _list(engine, run, as_json)
    click.echo(text.safe(done), err=as_json)
    return _list(engine, run, as_json) if as_json else None


def _set(engine: Engine, run: str, name: str, move: bool) -> str:
    try:
        lost = engine.tag(run, name, move=move)
    except TagTaken as error:
        raise UserError(f"{error} To move it, add --move.") from None
    return f"Moved the tag {name} from {' and '.join(lost)} to {run}." if lost else f"Tagged {run} as {name}."


def _list(engine: Engine, run: str | None, as_json: bool) -> None:
    try:
        run = None if run is None else engine.summary(run).run
    except UnknownRun as error:
        raise UserError(f"{error}\nTo set a tag, name the run first: trimtab tag RUN NAME") from None
    found = [each for each in engine.tags() if run in (None, each.run)]
    if as_json:
        report.print_json({"tags": [{"tag": each.name, "run": each.run} for each in found]})
    elif found:
        click.echo(text.table(("TAG", "RUN"), found))
    else:
        click.echo(f"{f'{run} has' if run else 'There are'} no tags. Set one: trimtab tag RUN NAME", err=True)
