"""`trimtab run`."""

import contextlib
import gc
import os
import shlex
import signal
from pathlib import Path
from typing import Any

import click

from trimtab.cli import options, params_file
from trimtab.cli.main import OWN_PROCESS
from trimtab.cli.views import report, text
from trimtab.cli.views.interrupts import Interrupts
from trimtab.cli.views.plain import STDERR, STDOUT, NoticeView, PlainView
from trimtab.errors import UserError
from trimtab.workflow.api import LATEST, Engine, Options, RunRequest

EXIT_CODES = {"succeeded": 0, "failed": 1, "cancelled": 130, "running": 130}


@click.command()
@options.file
@options.params
@params_file.option
@options.jobs
@click.option(
    "--only",
    multiple=True,
    metavar="TASK",
    shell_complete=options.complete_task,
    help="Run this task, or an instance such as 'train[depth=4]', and what it needs. May be repeated.",
)
@click.option("--no-cache", is_flag=True, help="Run tasks even if they are cached; with --only, just those.")
@click.option(
    "--resume",
    is_flag=False,
    flag_value=LATEST,
    metavar="[RUN]",
    shell_complete=options.complete_run,
    help="Resume a run. Default: this file's last run.",
)
@click.option("--isolate", is_flag=True, help="Run each task in a fresh folder, as a cluster would.")
@options.store
@click.option(
    "--dry-run",
    is_flag=True,
    help="Say what would run and why. With --cluster: ship the folder, and print the manifest.",
)
@options.as_json
@click.option("-d", "--debug", is_flag=True, help="Show each command as it starts.")
@click.option("--detach", is_flag=True, help="Print the run's name, and let it run in the background.")
@options.cluster
def run(
    file: Path | None,
    dry_run: bool,
    as_json: bool,
    debug: bool,
    detach: bool,
    target: options.Target | None,
    **chosen: Any,
) -> int:
    """Run a workflow. FILE is workflow.yaml by default."""
    # A run makes little garbage in cycles, and searching for it every 700 objects costs 3% of a short one.
    gc.set_threshold(50_000)
    asked = Options(**chosen)
    is_path = asked.resume and not file and os.path.exists(asked.resume)
    if asked.resume and is_path and not options.engine(Path(), target, asked.store).knows(asked.resume):
        # In "--resume train.yaml" the word is the file.
        file, asked.resume = Path(asked.resume), LATEST
    # Until tasks run, TERM ends trimtab as Ctrl-C does, so that it cleans up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        engine = options.engine(file or Path(), target, asked.store)
        request = engine.prepare(asked)
        for warning in request.workflow.warnings:
            click.echo(warning, err=True)
        if asked.resume is not None and not request.earlier:
            click.echo("There is no run to resume, so this is a new one.", err=True)
        if request.earlier and request.earlier.state == "running" and not engine.on_cluster:
            click.echo(f"{request.earlier.run} is still running, so this waits for it to end.", err=True)
        if dry_run:
            return _preview(engine, request, as_json)
        if detach:
            return _detach(engine, request, as_json)
        return _follow(engine, request, target, as_json, debug)
    except UserError as error:
        if as_json:
            report.print_json({"error": "\n".join(map(text.safe, str(error).split("\n")))})
        raise


def _preview(engine: Engine, request: RunRequest, as_json: bool) -> int:
    states, moved, manifest = engine.preview(request, NoticeView())
    if as_json:
        report.print_json(manifest or report.document(None, states) | {"would_move": moved})
    elif manifest:
        from trimtab.kube.printing import to_yaml

        click.echo(to_yaml([manifest], blocks=True), nl=False)
    else:
        click.echo(report.dry_run(states, moved))
    return 0


def _detach(engine: Engine, request: RunRequest, as_json: bool) -> int:
    name = engine.submit(request, NoticeView(), may_fork=click.get_current_context().obj is OWN_PROCESS)
    if as_json:
        started = engine.read(name)
        report.print_json(report.document(started.summary, started.states))
        return 0
    click.echo(name)
    if not engine.on_cluster and (folder := engine.summary(name).outputs_folder):
        click.echo(os.fsencode(f"Its outputs will be in {text.safe(os.path.relpath(folder))}"), err=True)
    return 0


def _view_for(request: RunRequest) -> type[PlainView]:
    if not os.isatty(STDERR) or os.environ.get("TERM") == "dumb" or request.workflow.roiergasias:
        return PlainView
    from trimtab.cli.views.live import LiveView

    return LiveView


def _follow(
    engine: Engine, request: RunRequest, target: options.Target | None, as_json: bool, debug: bool
) -> int:
    folder_flag = "" if engine.folder == Path() else f"-C {shlex.quote(str(engine.folder))} "
    interrupts = Interrupts(on_cluster=engine.on_cluster)
    view = _view_for(request)(
        STDERR if as_json else STDOUT,
        interrupts,
        raw=request.workflow.roiergasias,
        debug=debug,
        folder_flag=f"{target.flags} " if target else folder_flag,
    )
    view.show_metrics_from(engine)
    try:
        summary, states = engine.run(request, view)
    finally:
        interrupts.release()
        view.close()
    on_terminal, tasks = not view.reports_progress, request.workflow.tasks
    blocks = [report.table(states, fold=True)] if on_terminal and states.tasks else []
    if failed := [r for r in states.records() if r.state == "failed" and not tasks[r.task].allow_failure]:
        blocks.append(report.failures(failed, view.last_output))
    lines = [*(f"\n{block}" for block in blocks), *[""] * bool(blocks), report.headline(summary, states)]
    flags = target.flags if target else ""
    if summary.outputs_folder:
        lines.append(f"Its outputs are in {text.safe(os.path.relpath(summary.outputs_folder))}")
    if summary.state == "running":
        lines.append(f"It goes on. Follow it with: trimtab logs -f {flags} {summary.run}")
    elif summary.state != "succeeded":
        lines.append(f"Resume with: {request.resume_command(summary.run)} {flags}".rstrip())
    closing, coloured = "\n".join(lines), on_terminal and not os.environ.get("NO_COLOR")
    # A closed terminal must not change the exit code.
    with contextlib.suppress(OSError):
        click.echo(os.fsencode(closing if coloured else click.unstyle(closing)), err=True)
    if as_json:
        report.print_json(report.document(summary, states))
    return EXIT_CODES[summary.state]
