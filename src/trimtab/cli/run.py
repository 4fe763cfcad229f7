"""`trimtab run`."""

import os
import shlex
import signal
from pathlib import Path
from typing import Any

import click

from trimtab.cli import options
from trimtab.cli.views import report, text
from trimtab.cli.views.plain import STDERR, STDOUT, PlainView
from trimtab.errors import UserError
from trimtab.workflow.local import running
from trimtab.workflow.local.request import LATEST, Options, Request
from trimtab.workflow.spec.loading import DEFAULT_FILE

EXIT_CODES = {"succeeded": 0, "failed": 1, "cancelled": 130}


@click.command()
@options.file
@options.params
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Run at most N tasks at once.")
@click.option(
    "--only",
    multiple=True,
    metavar="TASK",
    shell_complete=options.complete_task,
    help="Run this task and what it needs. May be repeated.",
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
@click.option("--dry-run", is_flag=True, help="Say what would run and why, and change nothing.")
@options.as_json
@click.option("-d", "--debug", is_flag=True, help="Show each command as it starts.")
def run(file_flag: Path | None, dry_run: bool, as_json: bool, debug: bool, **chosen: Any) -> int:
    """Run a workflow. FILE is workflow.yaml by default."""
    asked = Options(**chosen)
    asked.file = options.chosen_file(asked.file, file_flag)
    if asked.resume and not asked.file and os.path.exists(asked.resume):
        # In "--resume train.yaml" the word is the file.
        asked.file, asked.resume = Path(asked.resume), LATEST
    # Until tasks run, TERM ends trimtab as Ctrl-C does, so that it tidies up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        request = Request(asked)
        for warning in request.workflow.warnings:
            click.echo(warning, err=True)
        if asked.resume is not None and not request.resumed:
            click.echo("There is no run to resume, so this is a new one.", err=True)
        return _forecast(request, as_json) if dry_run else _execute(request, as_json, debug)
    except UserError as error:
        if as_json:
            report.print_json({"error": "\n".join(map(text.safe, str(error).split("\n")))})
        raise


def _forecast(request: Request, as_json: bool) -> int:
    from trimtab.workflow.local.forecast import forecast

    board = forecast(request)
    if as_json:
        report.print_json(report.document(None, "pending", board))
    else:
        click.echo(report.forecast(board))
    return 0


def _execute(request: Request, as_json: bool, debug: bool) -> int:
    raw = request.workflow.roiergasias
    on_terminal = os.isatty(STDERR) and os.environ.get("TERM") != "dumb" and not raw
    kind = PlainView
    if on_terminal:
        from trimtab.cli.views.live import LiveView

        kind = LiveView
    folder_flag = "" if request.file.parent == Path() else f"-C {shlex.quote(str(request.file.parent))} "
    view = kind(STDERR if as_json else STDOUT, raw=raw, debug=debug, folder_flag=folder_flag)
    try:
        folder, summary, board = running.run(request, view)
    finally:
        view.close()
    blocks = [report.table(board, fold=True)] if on_terminal else []
    tasks = request.workflow.tasks
    if failed := [r for r in board.records() if r.state == "failed" and not tasks[r.task].allow_failure]:
        blocks.append(report.failures(folder, failed))
    closing = (
        "".join(f"\n{block}\n" for block in blocks) + "\n" * bool(blocks) + report.headline(summary, board)
    )
    if summary.state != "succeeded":
        file = [] if request.file == Path(DEFAULT_FILE) else [str(request.file)]
        closing += f"\nResume with: {shlex.join(['trimtab', 'run', *file, '--resume', summary.run])}"
    coloured = on_terminal and not os.environ.get("NO_COLOR")
    view.write(STDERR, os.fsencode(f"{closing if coloured else click.unstyle(closing)}\n"))
    if as_json:
        report.print_json(report.document(summary.run, summary.state, board))
    return EXIT_CODES[summary.state]
