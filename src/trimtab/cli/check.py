"""`trimtab validate`, `graph` and `schema`: the commands that read a workflow and run nothing."""

import json
from pathlib import Path

import click

from trimtab.cli import options, params_file
from trimtab.cli.views import text
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.model import Task, WorkflowFile
from trimtab.workflow.spec.params import Overrides


@click.command()
@options.file
@options.params
@params_file.option
@click.option("-d", "--debug", is_flag=True, help="Also list the tasks.")
def validate(file: Path | None, params: dict[str, str], given_files: dict[str, str], debug: bool) -> None:
    """Report every mistake in a workflow, with its place."""
    path = loading.locate(file or Path())
    workflow = loading.load(path, Overrides(files=given_files, flags=params), to_run=False)
    for line in (*workflow.warnings, *([_as_text(workflow)] if debug else [])):
        click.echo(line, err=True)
    click.echo(f"{text.safe(str(path))} is valid: {text.plural(len(workflow.tasks), 'task')}.")


@click.command()
@options.file
@options.params
@params_file.option
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart.")
def graph(file: Path | None, params: dict[str, str], given_files: dict[str, str], mermaid: bool) -> None:
    """Print a workflow's tasks, and what each needs."""
    overrides = Overrides(files=given_files, flags=params)
    workflow = loading.load(loading.locate(file or Path()), overrides, to_run=False, check_folder=False)
    click.echo(_as_mermaid(workflow) if mermaid else _as_text(workflow))


@click.command()
def schema() -> None:
    """Print the workflow file's JSON Schema, for editors."""
    from trimtab.workflow.spec.schema import SCHEMA

    click.echo(json.dumps(SCHEMA, indent=2))


def _label(task: Task) -> str:
    return f"{task.name}[{','.join(task.matrix)}]" if task.matrix else task.name


def _as_text(workflow: WorkflowFile) -> str:
    lines = []
    for task in workflow.tasks.values():
        notes = [
            "finally" if task.final else "",
            f"when {task.when.strip()}" if task.when else "",
            "after approval" if task.approve else "",
        ]
        needs = f" <- {', '.join(task.needs)}" if task.needs else ""
        lines.append(_label(task) + needs + (f"  ({'; '.join(filter(None, notes))})" if any(notes) else ""))
    return "\n".join(map(text.safe, lines))


def _as_mermaid(workflow: WorkflowFile) -> str:
    # Numbered, since a task may be named "end", which Mermaid keeps for itself.
    ids = {name: f"t{number}" for number, name in enumerate(workflow.tasks)}
    tasks = workflow.tasks.values()
    lines = [f'{ids[task.name]}["{_label(task)}"]' for task in tasks if not task.final]
    if final := [f'  {ids[task.name]}["{_label(task)}"]' for task in tasks if task.final]:
        lines += ["subgraph finally", *final, "end"]
    for task in tasks:
        lines += [f"{ids[need]} {'-.->' if task.when else '-->'} {ids[task.name]}" for need in task.needs]
    return "\n  ".join(["flowchart LR", *lines])
