"""`trimtab run`."""

import contextlib
import os
import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from trimtab.cli import options
from trimtab.cli.views import report, text
from trimtab.cli.views.plain import STDERR, STDOUT, PlainView
from trimtab.errors import UserError
from trimtab.workflow.core.records import Record
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.local import engine
from trimtab.workflow.local.history import Summary
from trimtab.workflow.local.request import LATEST, Options, Request

EXIT_CODES = {"succeeded": 0, "failed": 1, "cancelled": 130, "running": 130}
_NOTHING_TO_RESUME = "There is no run to resume, so this is a new one."


@click.command()
@options.file
@options.params
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Run at most N tasks at once.")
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
    help="Go on with a run, by default this file's last.",
)
@click.option("--isolate", is_flag=True, help="Run each task in a fresh folder, as a cluster would.")
@click.option("--store", envvar="TRIMTAB_STORE", metavar="URL", help="Keep the cache, outputs and logs here.")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Say what would run and why. With --cluster: ship the folder, and print the manifest.",
)
@options.as_json
@click.option("-d", "--debug", is_flag=True, help="Show each command as it starts.")
@click.option("--detach", is_flag=True, help="With --cluster: print the run's name, and do not follow it.")
@options.cluster
def run(
    file_flag: Path | None,
    dry_run: bool,
    as_json: bool,
    debug: bool,
    detach: bool,
    target: options.Target | None,
    **chosen: Any,
) -> int:
    """Run a workflow. FILE is workflow.yaml by default."""
    asked = Options(**chosen)
    asked.file = options.chosen_file(asked.file, file_flag)
    if detach and not target:
        raise click.UsageError("--detach needs --cluster.")
    if asked.resume and not asked.file and os.path.exists(asked.resume):
        # In "--resume train.yaml" the word is the file.
        asked.file, asked.resume = Path(asked.resume), LATEST
    # Until tasks run, TERM ends trimtab as Ctrl-C does, so that it tidies up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if target:
            return _submit(asked, target, dry_run, detach, as_json)
        request = _check(asked)
        if asked.resume is not None and not request.resumed:
            click.echo(_NOTHING_TO_RESUME, err=True)
        return _forecast(request, as_json) if dry_run else _execute(request, as_json, debug)
    except UserError as error:
        if as_json:
            report.print_json({"error": "\n".join(map(text.safe, str(error).split("\n")))})
        raise


def _check(asked: Options) -> Request:
    request = Request(asked)
    for warning in request.workflow.warnings:
        click.echo(warning, err=True)
    return request


def _resume_advice(request: Request, run: str, flags: str = "") -> str:
    return f"Resume with: {request.resume_command(run)} {flags}".rstrip()


def _forecast(request: Request, as_json: bool) -> int:
    from trimtab.workflow.local.dry_run import forecast

    board, moved = forecast(request)
    if as_json:
        report.print_json(report.document(None, "pending", board) | {"would_move": moved})
    else:
        click.echo(report.forecast(board, moved))
    return 0


def _view_for(request: Request) -> type[PlainView]:
    if not os.isatty(STDERR) or os.environ.get("TERM") == "dumb" or request.workflow.roiergasias:
        return PlainView
    from trimtab.cli.views.live import LiveView

    return LiveView


def _execute(request: Request, as_json: bool, debug: bool) -> int:
    folder_flag = "" if request.file.parent == Path() else f"-C {shlex.quote(str(request.file.parent))} "
    output, raw = STDERR if as_json else STDOUT, request.workflow.roiergasias
    with contextlib.closing(
        _view_for(request)(output, raw=raw, debug=debug, folder_flag=folder_flag)
    ) as view:
        folder, summary, board = engine.run(request, view)
    return _close(request, summary, board, folder.last_output, _resume_advice(request, summary.run), as_json)


def _submit(asked: Options, target: options.Target, dry_run: bool, detach: bool, as_json: bool) -> int:
    from trimtab.cli import remote

    resumed = None
    if asked.resume is not None and not (resumed := remote.prepare_resume(asked, target)):
        click.echo(_NOTHING_TO_RESUME, err=True)
    asked.resume = None
    request = _check(asked)
    if dry_run:
        remote.print_manifest(request, target, resumed, as_json)
        return 0
    summary, board, last = remote.run(request, target, resumed, detach, as_json, _view_for(request))
    if detach:
        if as_json:
            report.print_json(report.document(summary.run, summary.state, board))
        else:
            click.echo(summary.run)
        return 0
    advice = _resume_advice(request, summary.run, target.flags)
    if summary.state == "running":
        advice = f"It goes on. Follow it with: trimtab logs -f {target.flags} {summary.run}"
    return _close(request, summary, board, lambda record: last.get(record.name, b""), advice, as_json)


def _close(
    request: Request,
    summary: Summary,
    board: Board,
    last_output: Callable[[Record], bytes],
    advice: str,
    as_json: bool,
) -> int:
    on_terminal, tasks = _view_for(request) is not PlainView, request.workflow.tasks
    blocks = [report.table(board, fold=True)] if on_terminal else []
    if failed := [r for r in board.records() if r.state == "failed" and not tasks[r.task].allow_failure]:
        blocks.append(report.failures(failed, last_output))
    closing = (
        "".join(f"\n{block}\n" for block in blocks) + "\n" * bool(blocks) + report.headline(summary, board)
    )
    closing += "\n" if summary.state == "succeeded" else f"\n{advice}\n"
    coloured = on_terminal and not os.environ.get("NO_COLOR")
    # A closed terminal must not change the exit code.
    with contextlib.suppress(OSError):
        click.echo(os.fsencode(closing if coloured else click.unstyle(closing)), nl=False, err=True)
    if as_json:
        report.print_json(report.document(summary.run, summary.state, board))
    return EXIT_CODES[summary.state]
