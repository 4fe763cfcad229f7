"""`trimtab runs`, `status`, `logs` and `outputs`: the commands that read the history."""

import sys
import time
from pathlib import Path

import click

from trimtab.cli import options
from trimtab.cli.views import report, text
from trimtab.cli.views.lines import Lines
from trimtab.workflow.local import history
from trimtab.workflow.local.state import StateFolder


@click.command()
@options.folder
@options.as_json
def runs(folder: Path, as_json: bool) -> None:
    """List the runs, newest first."""
    summaries = history.summaries(StateFolder(folder))
    if as_json:
        listed = [
            {
                "run": summary.run,
                "workflow": summary.workflow,
                "state": summary.state,
                "started": history.timestamp(summary.started),
                "seconds": summary.seconds,
                "params": summary.params,
            }
            for summary in summaries
        ]
        return report.print_json({"runs": listed})
    if not summaries:
        return click.echo('There are no runs here yet. Start one with "trimtab run".', err=True)
    rows = [
        [
            summary.run,
            summary.state,
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(summary.started)),
            "" if summary.seconds is None else text.duration(summary.seconds),
            text.counts(summary.counts),
            text.pairs(summary.params),
        ]
        for summary in summaries
    ]
    return click.echo(text.table(("RUN", "STATE", "STARTED", "TIME", "TASKS", "PARAMS"), rows))


@click.command()
@options.run
@options.folder
@options.as_json
def status(run: str | None, folder: Path, as_json: bool) -> None:
    """Show a run's tasks. RUN is the latest by default."""
    found = history.find(StateFolder(folder), run)
    summary, board = found.summary(), found.board()
    if as_json:
        report.print_json(report.document(summary.run, summary.state, board))
    else:
        click.echo(f"{report.headline(summary, board)}\n\n{report.table(board, fold=False)}")


@click.command()
@options.run
@options.task
@options.folder
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run or the task ends.")
def logs(run: str | None, task: str | None, folder: Path, follow: bool) -> None:
    """Print a run's output, or one task's."""
    from trimtab.workflow.local.logs import Logs

    state = StateFolder(folder)
    found, task = history.find_task(state, run, task)
    lines: dict[str, Lines] = {}
    attempts: dict[str, int] = {}
    for record, attempt, chunk in Logs(state, found).read(task, follow):
        if chunk and attempts.get(record.name) != attempt:
            attempts[record.name] = attempt
            sys.stdout.buffer.write(lines.pop(record.name).flush() if record.name in lines else b"")
            sys.stdout.buffer.flush()
            if record.cached_from or record.attempts > 1:
                source = f"attempt {attempt}" if attempt else f"cached from {record.cached_from}"
                click.echo(text.safe(f"{record.name}: {source}"), err=True)
        # One instance's log comes out byte for byte.
        if record.name != task:
            cutter = lines.setdefault(record.name, Lines(f"{record.name} | "))
            chunk = cutter.feed(chunk) if chunk else lines.pop(record.name).flush()
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


@click.command()
@options.run
@options.task
@options.folder
@click.option(
    "--to", type=click.Path(file_okay=False, path_type=Path), help="Copy the outputs into this folder."
)
@options.as_json
def outputs(run: str | None, task: str | None, folder: Path, to: Path | None, as_json: bool) -> None:
    """List a run's outputs, or copy them out of the store."""
    state = StateFolder(folder)
    found, task = history.find_task(state, run, task)
    records = found.board().named(task)
    if to:
        from trimtab.workflow.local.outputs import copy

        copy(state, found, records, to, lambda notice: click.echo(text.safe(notice), err=True))
    made = [(record.name, path, artifact) for record in records for path, artifact in record.outputs.items()]
    if as_json:
        listed = [{"task": name, "path": path, "size": a.size, "digest": a.digest} for name, path, a in made]
        report.print_json({"run": found.name, "outputs": listed})
    elif made:
        rows = [[name, str((to or Path()) / path), text.size(artifact.size)] for name, path, artifact in made]
        click.echo(text.table(("TASK", "OUTPUT", "SIZE"), rows))
    else:
        click.echo(text.safe(f"{task or found.name} has no outputs."), err=True)
