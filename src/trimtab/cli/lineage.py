"""`trimtab diff`, `checkout`, `lineage` and `debug`: the commands that look at what made a run."""

import os
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

import click

from trimtab.cli import options
from trimtab.cli.views import lineage as views
from trimtab.cli.views import report, text
from trimtab.workflow.api import Engine, lineage
from trimtab.workflow.lineage.checkout import MISSING_LIST
from trimtab.workflow.lineage.debugging import RERUN, DebugFolder
from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.store.backends import disk

_MOST_MISSING = 20


def _say(*lines: str) -> None:
    for line in lines:
        click.echo(text.safe(line), err=True)


@click.command("diff")
@click.argument("a", shell_complete=options.complete_run)
@click.argument("b", required=False, shell_complete=options.complete_run)
@options.as_json
@options.with_engine
def diff_(a: str, b: str | None, as_json: bool, engine: Engine) -> None:
    """Show what differs between two runs. B is the latest by default."""
    found = lineage.compare(engine, a, b or engine.default_run("read"))
    if as_json:
        return report.print_json(found)
    if shown := views.difference(found):
        click.echo(shown)
    else:
        _say(f"Nothing that is recorded differs between {found.a} and {found.b}.")
    return _say(*found.notes)


@click.command("checkout")
@options.run
@click.option("--to", required=True, type=options.PATH, metavar="FOLDER", help="A new or empty folder.")
@options.with_engine
def checkout_(run: str | None, to: Path, engine: Engine) -> int:
    """Make a folder in which "trimtab run" does a run again."""
    made = lineage.check_out(engine, run or engine.default_run("read"), to)
    _say(*made.notes, *made.missing[:_MOST_MISSING])
    if len(made.missing) > _MOST_MISSING:
        _say(f"{len(made.missing) - _MOST_MISSING:,} more are listed in {made.folder / MISSING_LIST}.")
    _say("When you have added what is missing, run it with:" if made.missing else "Run it with:")
    click.echo(text.safe(f"cd {shlex.quote(str(made.folder))} && {made.command}"))
    return 1 if made.missing else 0


@click.command("lineage")
@click.argument("path", type=options.PATH)
@options.as_json
@options.with_engine
def lineage_(path: Path, as_json: bool, engine: Engine) -> None:
    """Show the run and task that made a file, and the inputs behind it."""
    found = lineage.trace(engine, path)
    if as_json:
        return report.print_json(found)
    click.echo(views.chain(found))
    return _say(*found.notes)


@click.command("debug")
@options.run
@options.task
@click.option("--rerun", is_flag=True, help="Run the task's script on this terminal, and open no shell.")
@click.option("--to", type=options.PATH, metavar="FOLDER", help="Work in this new folder, and keep it.")
@options.with_engine
def debug_(run: str | None, task: str | None, rerun: bool, to: Path | None, engine: Engine) -> int:
    """Open a shell with a task's code, inputs and values. TASK is the one that failed by default."""
    run, task = engine.find(run, task)
    top = to or Path(tempfile.mkdtemp(prefix="trimtab-debug-"))
    is_kept = to is not None
    try:
        place = lineage.debug_folder(engine, run, task, top)
        _say(*place.notes)
        if not rerun:
            _say(f"You are in {place.folder}, with the code, inputs and values of {place.part.name}.")
            _say(f'Type "{RERUN}" to run its script, and "exit" to leave.')
        is_kept = True  # From here on the folder may hold the user's work.
        code = _attend(place, [str(place.rerun)] if rerun else [os.environ.get("SHELL") or "/bin/sh"])
        if changed := place.changed():
            _say(f"{place.folder} is kept, because {listed(changed)} changed there.")
        is_kept = bool(changed or to)
        return code
    finally:
        if not is_kept:
            disk.remove(top)


def _attend(place: DebugFolder, command: list[str]) -> int:
    # Ctrl-C is for the program. A handler, unlike SIG_IGN, is not inherited.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        code = subprocess.call(command, cwd=place.folder, env=place.environment)
    finally:
        signal.signal(signal.SIGINT, before)
    return 128 - code if code < 0 else code
