"""Checks a workflow against the folder that it runs in."""

import glob
import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

from trimtab.workflow.spec import condition, paths
from trimtab.workflow.spec.files import Files
from trimtab.workflow.spec.model import Task, Workflow
from trimtab.workflow.spec.paths import Location
from trimtab.workflow.spec.problems import Problems, closest, quote
from trimtab.workflow.spec.values import BadValue


def find(folder: Path, location: Location) -> list[str]:
    """What the input names. A file called `data[1].csv` is itself before it is a glob."""
    if os.path.exists(os.path.join(folder, location.path)):
        return [location.path]
    found = glob.glob(location.glob, root_dir=folder, recursive=True) if location.glob else []
    return sorted({path.rstrip("/") for path in found})


def check(
    file: Path, workflow: Workflow, files: Files, selected: Collection[str], problems: Problems
) -> None:
    if place := files.outputs.get(file.name):
        problems.error(place, "this output would replace the workflow's file. Name another path.")
    for task, location, place in files.sources:
        if task in selected and not find(file.parent, location) and _may_run(workflow.tasks[task], workflow):
            verb = "matches nothing" if location.glob else "does not exist"
            fix = _fix(file.parent, location.path, files.outputs)
            problems.error(place, f"input {quote(location.path)} {verb}, and no task makes it. {fix}")


def _may_run(task: Task, workflow: Workflow) -> bool:
    try:
        return not task.when or condition.holds(condition.parse(task.when), workflow.params)
    except BadValue:
        return True


def _fix(folder: Path, path: str, outputs: Collection[str]) -> str:
    if "\\" in path:
        return 'Write paths with "/".'
    parent = next((p for p in paths.lineage(path) if os.path.isdir(folder / p)), "")
    rest = path.removeprefix(f"{parent}/").partition("/")[2] if parent else path.partition("/")[2]
    beside = [os.path.join(parent, name, rest).rstrip("/") for name in os.listdir(folder / parent)[:2000]]
    match = closest(
        path, [*list(outputs)[:2000], *(p for p in beside if os.path.exists(folder / p))], cutoff=0.8
    )
    if match and unicodedata.normalize("NFC", match) == unicodedata.normalize("NFC", path):
        return f"The folder spells its accents another way: {match!a}, not {path!a}."
    return (
        f"Did you mean {quote(match)}?"
        if match
        else 'Create it, or add it to the "outputs" of the task that does.'
    )
