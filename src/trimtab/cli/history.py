"""`trimtab runs`, `status`, `logs` and `outputs`: the commands that read the history."""

import sys
from pathlib import Path

import click

from trimtab.cli import options
from trimtab.cli.options import Target
from trimtab.cli.views import listing, report, text
from trimtab.cli.views.lines import Lines
from trimtab.errors import UserError
from trimtab.workflow.core import naming
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.local import history
from trimtab.workflow.local.state import StateFolder


@click.command()
@options.folder
@options.as_json
@options.cluster
def runs(folder: Path, as_json: bool, target: Target | None) -> None:
    """List the runs, newest first, with their params and results."""
    if target:
        from trimtab.cli import remote

        summaries = remote.summaries(target)
    else:
        summaries = history.summaries(StateFolder(folder), full=True)
    if as_json:
        listed = [
            {
                "run": summary.run,
                "workflow": summary.workflow,
                "state": summary.state,
                "started": naming.timestamp(summary.started),
                "seconds": summary.seconds,
                "params": summary.params,
                "results": summary.results,
            }
            for summary in summaries
        ]
        return report.print_json({"runs": listed})
    if not summaries:
        where, flags = ("in this namespace", f" {target.flags}") if target else ("here", "")
        return click.echo(f'There are no runs {where} yet. Start one with "trimtab run{flags}".', err=True)
    table, left_out = listing.table(summaries)
    click.echo(table)
    if left_out:
        click.echo(f"{text.plural(left_out, 'more column')} in --json.", err=True)
    return None


@click.command()
@options.run
@options.folder
@options.as_json
@options.cluster
def status(run: str | None, folder: Path, as_json: bool, target: Target | None) -> None:
    """Show a run's tasks. RUN is the latest by default."""
    summary, board, task = _read(folder, target, run, None)
    if task:
        raise UserError(f'there is no run "{task}". See "trimtab runs".')
    if as_json:
        report.print_json(report.document(summary.run, summary.state, board))
    else:
        click.echo(f"{report.headline(summary, board)}\n\n{report.table(board, fold=False)}".rstrip())


@click.command()
@options.run
@options.task
@options.folder
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run or the task ends.")
@options.cluster
def logs(run: str | None, task: str | None, folder: Path, follow: bool, target: Target | None) -> None:
    """Print a run's output, or one task's."""
    if target:
        from trimtab.cli import remote

        remote.logs(target, folder, run, task, follow)
        return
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
        sys.stdout.buffer.write(chunk if record.name == task else report.prefixed(lines, record.name, chunk))
        sys.stdout.buffer.flush()
    if not attempts:
        click.echo(text.safe(f"{task or found.name} printed nothing, or gc has removed its logs."), err=True)


@click.command()
@options.run
@options.task
@options.folder
@click.option(
    "--to", type=click.Path(file_okay=False, path_type=Path), help="Copy the outputs into this folder."
)
@options.as_json
@options.cluster
def outputs(
    run: str | None, task: str | None, folder: Path, to: Path | None, as_json: bool, target: Target | None
) -> None:
    """List a run's outputs, or copy them out of the store."""
    summary, board, task = _read(folder, target, run, task)
    records = board.named(task)
    if to:
        from trimtab.workflow.local.outputs import copy

        copy(
            StateFolder(folder), summary, records, to, lambda notice: click.echo(text.safe(notice), err=True)
        )
    made = [(record.name, path, artifact) for record in records for path, artifact in record.outputs.items()]
    if as_json:
        listed = [{"task": name, "path": path, "size": a.size, "digest": a.digest} for name, path, a in made]
        report.print_json({"run": summary.run, "outputs": listed})
    elif made:
        rows = [[name, str((to or Path()) / path), text.size(artifact.size)] for name, path, artifact in made]
        click.echo(text.table(("TASK", "OUTPUT", "SIZE"), rows))
    else:
        click.echo(text.safe(f"{task or summary.run} has no outputs."), err=True)


def _read(
    folder: Path, target: Target | None, run: str | None, task: str | None
) -> tuple[history.Summary, Board, str | None]:
    if target:
        from trimtab.cli import remote

        return remote.read(target, folder, run, task)
    found, task = history.find_task(StateFolder(folder), run, task)
    return found.summary(), found.board(), task
