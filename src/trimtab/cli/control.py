"""`trimtab cancel`, `approve` and `gc`: the commands that change a run or the history."""

from pathlib import Path

import click

from trimtab.cli import options
from trimtab.cli.views import text
from trimtab.workflow.local import control, history
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.spec.fields import parse_duration

_KEPT_RUNS = 10


@click.command()
@options.run
@options.folder
@options.cluster
def cancel(run: str | None, folder: Path, target: options.Target | None) -> None:
    """Stop a run. Its tasks get their grace period, and "finally" runs."""
    if target:
        from trimtab.cli import remote

        run = remote.cancel(target, run)
    else:
        control.cancel(found := history.find(StateFolder(folder), run))
        run = found.name
    click.echo(f"Cancelling {run}.")


@click.command()
@options.run
@options.task
@options.folder
@options.cluster
def approve(run: str | None, task: str | None, folder: Path, target: options.Target | None) -> None:
    """Let a task that waits for approval start."""
    if target:
        from trimtab.cli import remote

        run, task = remote.approve(target, run, task)
    else:
        found, task = history.find_task(StateFolder(folder), run, task)
        run, task = found.name, control.approve(found, task)
    click.echo(f"Approved {task} in {run}.")


def _duration(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    seconds = None if given is None else parse_duration(given)
    if given is not None and seconds is None:
        raise click.BadParameter(f"{given!r} must be a duration with a unit, such as 12h or 30d.")
    return seconds


@click.command()
@options.folder
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Keep each workflow's N newest runs.")
@click.option(
    "--older-than", callback=_duration, metavar="AGE", help="Keep the runs younger than this, such as 30d."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
def gc(folder: Path, keep: int | None, older_than: float | None, dry_run: bool) -> None:
    """Remove old runs, and the cache that only they use.

    With neither --keep nor --older-than, each workflow's 10 newest runs stay.
    """
    from trimtab.workflow.local import cleanup

    state = StateFolder(folder)
    keep = _KEPT_RUNS if keep is None and older_than is None else keep
    cleaned = cleanup.collect(state, keep or 0, older_than or 0, dry_run)
    for run in cleaned.runs:
        click.echo(text.safe(run))
    entries = text.plural(cleaned.entries, "cache entry", "cache entries")
    what = f"{text.plural(len(cleaned.runs), 'run')} and {entries}"
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {what}: {text.size(cleaned.size)}.")
    if state.replaced.is_dir():
        click.echo(f"Files that runs set aside stay in {state.replaced}, until you delete them.", err=True)
