"""`trimtab runs`, `status`, `logs` and `outputs`: the commands that read the history."""

import gc
import sys
from pathlib import Path

import click

from trimtab.cli import options
from trimtab.cli.options import Target
from trimtab.cli.views import report, text
from trimtab.cli.views import runs as runs_view
from trimtab.cli.views.lines import Lines
from trimtab.cli.views.plain import NoticeView
from trimtab.workflow.api import Engine, run_search
from trimtab.workflow.core import naming, ranks
from trimtab.workflow.core.records import Record
from trimtab.workflow.store.backends.backend import without_secrets


@click.command()
@click.option("--where", metavar="CONDITION", help="Only the runs that match, as in 'accuracy > 0.9'.")
@click.option("--sort", metavar="NAME", help="Sort by a param or result. With -NAME the highest comes first.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N.")
@options.as_json
@options.folder
@options.shared_store
@options.cluster
def runs(
    where: str | None,
    sort: str | None,
    limit: int | None,
    as_json: bool,
    folder: Path,
    store: str | None,
    target: Target | None,
) -> None:
    """List the runs, newest first, with their params and results."""
    gc.disable()  # With thousands of runs it would take a quarter of the time, and free nothing.
    click.get_current_context().call_on_close(gc.enable)
    engine = options.engine(folder, target, store)
    summaries = list(map(engine.completed, run_search.find(engine, where, sort)[:limit]))
    if engine.lacks_store():
        click.echo(text.safe(f"warning: there is no store at {without_secrets(store or '')} yet."), err=True)
    if as_json:
        report.print_json({"runs": [runs_view.document(engine, summary) for summary in summaries]})
    elif summaries:
        table, left_out = runs_view.table(summaries, run_search.keys(summaries, where, sort))
        click.echo(table)
        if left_out:
            click.echo(f"{text.plural(left_out, 'more column')} in --json.", err=True)
    elif where:
        click.echo("No run matches.", err=True)
    elif store and not target:
        click.echo(
            text.safe(f"There are no runs in {engine.place}. For a cluster's, add --cluster."), err=True
        )
    else:
        place, flags = ("in this namespace", f" {target.flags}") if target else ("here", "")
        click.echo(f'There are no runs {place} yet. Start one with "trimtab run{flags}".', err=True)


@click.command()
@options.run
@options.as_json
@options.with_engine
def status(run: str | None, as_json: bool, engine: Engine) -> None:
    """Show a run's tasks. RUN is the latest by default."""
    gc.disable()  # As for `runs`.
    found = engine.read(run or engine.default_run("read"))
    summary, states = found.summary, found.states
    for notice in found.notices:
        NoticeView().notice(notice)
    if as_json:
        return report.print_json(report.document(summary, states))
    facts = [
        summary.tags and f"Tagged {', '.join(summary.tags)}.",
        summary.user not in (None, naming.user()) and f"Started by {summary.user}.",
        summary.outputs_folder and f"Its outputs are in {summary.outputs_folder}",
    ]
    head = [report.headline(summary, states), *(text.safe(fact) for fact in facts if fact)]
    return click.echo("\n".join([*head, "", report.table(states, fold=False)]).rstrip())


@click.command()
@options.run
@options.task
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run or the task ends.")
@options.with_engine
def logs(run: str | None, task: str | None, follow: bool, engine: Engine) -> None:
    """Print a run's output, or one task's."""
    run, task = engine.find(run, task)
    lines: dict[str, Lines] = {}
    attempts: dict[str, int] = {}

    def write(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def show(record: Record, attempt: int, chunk: bytes) -> None:
        is_new = bool(chunk) and attempts.get(record.name) != attempt
        if (is_new or not chunk) and record.name in lines:
            write(lines.pop(record.name).flush())
        if is_new:
            attempts[record.name] = attempt
            if record.cached_from or record.attempts > 1:
                source = f"attempt {attempt}" if attempt else f"cached from {record.cached_from}"
                click.echo(text.safe(f"{record.name}: {source}"), err=True)
        # One instance's log comes out byte for byte.
        if not ranks.is_one_log(task, record):
            chunk = lines.setdefault(record.name, Lines(f"{record.name} | ")).feed(chunk)
        write(chunk)

    engine.logs(run, task, show, follow=NoticeView() if follow else None)
    if not attempts and engine.on_cluster and not engine.summary(run).store:
        click.echo(f"{run} has no store, so its logs last only as long as its pods.", err=True)
    elif not attempts:
        click.echo(
            text.safe(f"{task or run} has no logs. It has printed nothing, or gc has removed them."), err=True
        )


@click.command()
@options.run
@options.task
@click.option(
    "--to", type=click.Path(file_okay=False, path_type=Path), help="Copy the outputs into this folder."
)
@options.as_json
@options.with_engine
def outputs(run: str | None, task: str | None, to: Path | None, as_json: bool, engine: Engine) -> None:
    """List a run's outputs, or copy them out of the store."""
    run, task = engine.find(run, task)
    found = engine.read(run)
    records = found.states.named(task)
    if to:
        engine.copy_outputs(found, task, to, NoticeView())
    made = [(record.name, path, artifact) for record in records for path, artifact in record.outputs.items()]
    if as_json:
        listed = [{"task": name, "path": path, "size": a.size, "digest": a.digest} for name, path, a in made]
        report.print_json({"run": run, "outputs": listed})
    elif made:
        rows = [[name, str((to or Path()) / path), text.size(artifact.size)] for name, path, artifact in made]
        click.echo(text.table(("TASK", "OUTPUT", "SIZE"), rows))
    else:
        click.echo(text.safe(f"{task or run} has no outputs."), err=True)
