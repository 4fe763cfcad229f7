"""`trimtab cancel`, `approve` and `gc`: the commands that change a run or the history."""

import os
import re
import signal
from pathlib import Path

import click

from trimtab.cli import options
from trimtab.cli.views import text
from trimtab.workflow.api import Engine
from trimtab.workflow.spec.fields import parse_duration
from trimtab.workflow.spec.model import KEPT_RUNS
from trimtab.workflow.store.gc.retention import EVERY_RUN, Policy


@click.command()
@options.run
@options.with_engine
def cancel(run: str | None, engine: Engine) -> None:
    """Stop a run. Its tasks get their grace period, and "finally" runs."""
    engine.cancel(run := run or engine.default_run("cancel"))
    click.echo(f"Cancelling {run}.")


@click.command()
@options.run
@options.task
@click.option("--decline", is_flag=True, help="Skip the task instead.")
@options.with_engine
def approve(run: str | None, task: str | None, decline: bool, engine: Engine) -> None:
    """Let a task that waits for approval start.

    For a matrix, TASK is one instance, such as 'deploy[region=eu]', or the task's name for all that wait.
    """
    run, task = engine.find(run, task, "approve")
    answered = engine.approve(run, task, decline=decline)
    click.echo(text.safe(f"{'Declined' if decline else 'Approved'} {answered} in {run}."))


def _duration(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    seconds = None if given is None else parse_duration(given)
    if given is not None and seconds is None:
        raise click.BadParameter(f"{given!r} must be a duration with a unit, such as 12h or 30d.")
    return seconds


def _size(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    if given is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?)b?|b)", given.lower(), re.ASCII)):
        raise click.BadParameter(f"{given!r} must be a size with a unit, such as 500MB or 2TiB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))


@click.command()
@options.folder
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Keep each workflow's N newest runs.")
@click.option(
    "--older-than", callback=_duration, metavar="AGE", help="Remove the runs older than this, such as 30d."
)
@click.option(
    "--max-size",
    callback=_size,
    metavar="SIZE",
    help="Remove the oldest runs until the rest fit, as in 50GB.",
)
@click.option("--store", metavar="URL", help="Clean this shared store. TRIMTAB_STORE is not read.")
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
@options.cluster
def gc(
    folder: Path,
    keep: int | None,
    older_than: float | None,
    max_size: int | None,
    store: str | None,
    dry_run: bool,
    target: options.Target | None,
) -> None:
    """Remove old runs, and the cache that only they use.

    With no flags, no run is removed. Each workflow's newest successful run is always kept.
    """
    is_bare = (keep, older_than, max_size) == (None, None, None)
    if target and max_size is not None and store is None:
        raise click.UsageError("--max-size needs --store.")
    # TERM ends it as Ctrl-C does, so that gc releases the store and runs do not wait for it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    engine = options.engine(folder, target)
    cleaned = engine.collect(
        EVERY_RUN if is_bare else Policy(keep or 0, older_than, max_size), store, dry_run=dry_run
    )
    for run in cleaned.runs:
        click.echo(text.safe(run))
    what = text.plural(len(cleaned.runs), "run")
    if store or not target:
        entries = text.plural(cleaned.entries, "cache entry", "cache entries")
        what += f" and {entries}, and {text.size(cleaned.size)} of files that nothing needs"
        what += f", leaving {text.size(cleaned.left)}"
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {what}.")
    if is_bare:
        more = engine.collect(Policy(KEPT_RUNS), store, dry_run=True)
        freed = f" and free {text.size(cleaned.left - more.left)}" if store or not target else ""
        click.echo(
            f"With --keep {KEPT_RUNS} it would also remove {text.plural(len(more.runs), 'run')}{freed}."
        )
    notes = list(cleaned.notes)
    if max_size is not None and cleaned.left > max_size:
        notes.append(
            "That is over --max-size, since tagged and running runs, schedules and the newest successes stay."
        )
    if not store and (target or os.environ.get("TRIMTAB_STORE")):
        notes.append("A shared store is cleaned only when --store names it.")
    for note in notes:
        click.echo(note, err=True)
