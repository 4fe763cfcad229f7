"""Chooses what a run's own work folder gets from the workflow's folder, and from the ledgers about it."""

import collections
import contextlib
import os
from collections.abc import Iterator

from trimtab.errors import UserError
from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.records import UNFINISHED
from trimtab.workflow.local.following import JournalFollower
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.own_folder import OwnFolder
from trimtab.workflow.local.request import RunRequest
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.spec import paths, values
from trimtab.workflow.spec.values import UNKNOWN, BadValue
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.provenance import Provenance
from trimtab.workflow.store.tree import join


def make(own: OwnFolder, request: RunRequest, planner: Planner, holder: tuple[RunFolder, str] | None) -> None:
    """`holder` is the run that is working in the workflow's folder, with its file."""
    state = request.state
    unfinished = _unfinished_tasks(holder[0]) if holder else set()

    def being_written() -> set[str]:
        written = Ledger(state.ledger_of(holder[1], "outputs"), writable=False).items if holder else {}
        return {path for path, task in written.items() if unfinished is None or task in unfinished}

    outputs, busy = set(_outputs(planner)), being_written()
    left_out = {*outputs, *busy, *_half_written(state), *Ledger(state.links, writable=False).items}
    # Through a link above it, the other run's unfinished output would still be in view.
    written_in = {*_written_in(request, planner), *(above for path in busy for above in paths.parents(path))}
    own.make(left_out, set(_volumes(request)), written_in)
    # The other run may have begun an output meanwhile.
    own.drop(late := being_written() - busy)
    _hand_over(state, own.state, request.file.name, left_out | late)


def _unfinished_tasks(run: RunFolder) -> set[str] | None:
    """None if the run has not begun, and may yet run any task."""
    with contextlib.suppress(UserError):
        summary, states = JournalFollower(run).read()
        if summary.state == "running" and states.tasks:
            return {record.task for record in states.records() if record.state in UNFINISHED}
    return None


def _half_written(state: StateFolder) -> Iterator[str]:
    notes = Ledger(state.outputs, writable=False)
    provenance = Provenance(notes, str(state.runs))
    for path in notes.items:
        if mark := provenance.unfinished(path):
            files = (below for below, _ in disk.files_in(f"{state.root}/{path}"))
            with contextlib.suppress(FileNotFoundError):
                if any(mark.wrote(below, join(f"{state.root}/{path}", below)) for below in files):
                    yield path


def _outputs(planner: Planner) -> Iterator[str]:
    """Those that do not depend on a result."""
    for record in planner.records():
        for file in planner.groups[record.task].task.outputs:
            with contextlib.suppress(BadValue):
                yield paths.locate_output(file, planner.values | record.matrix).path


def _written_in(request: RunRequest, planner: Planner) -> Iterator[str]:
    """The folders above outputs, and the places of URL inputs."""
    known = collections.defaultdict(lambda: UNKNOWN, planner.values)
    fetched = (file for task in request.tasks for file in task.inputs or () if file.url)
    for file in (*fetched, *(file for task in request.tasks for file in task.outputs)):
        yield from paths.with_parents(os.path.normpath(values.fill(file.path, known)))
    for path in _outputs(planner):
        yield from paths.parents(path)


def _volumes(request: RunRequest) -> Iterator[str]:
    """The volumes, and their data if it lies in the folder. All runs use the same one."""
    root = request.state.root
    for task in request.workflow.tasks.values():
        for path, volume in task.volumes.items():
            yield path
            yield os.path.relpath(os.path.realpath(root / os.path.expanduser(volume.local or path)), root)


def _hand_over(folder: StateFolder, own: StateFolder, file: str, left_out: set[str]) -> None:
    """With these, an old output is not taken for the user's file, and a URL is not fetched again."""
    for source, target in (
        (folder.ledger_of(file, "outputs"), own.ledger_of(file, "outputs")),
        (folder.outputs, own.outputs),
        (folder.transfers, own.transfers),
    ):
        ledger = Ledger(target)
        for name, value in Ledger(source, writable=False).items.items():
            if name not in ledger.items and name not in left_out:
                ledger.set(name, value, commit=False)
        ledger.flush()
