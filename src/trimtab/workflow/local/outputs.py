"""Copies a run's outputs out of the store."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from trimtab.workflow.core.records import Record, Summary
from trimtab.workflow.local import history
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.provenance import Provenance
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.workspace import Workspace


def copy(
    state: StateFolder, run: Summary, records: Iterable[Record], to: Path, notify: Callable[[str], None]
) -> None:
    store = state.store(run.store)
    store.check(create=False)
    to.mkdir(parents=True, exist_ok=True)
    scanner = Scanner(os.path.abspath(to), Ledger())
    is_own_folder = os.path.realpath(to) == str(state.root)
    provenance = history.provenance(state, writable=is_own_folder and state.path.is_dir())
    if not is_own_folder:
        # Nothing records which links in another folder are the user's, so none leads a write outside it.
        provenance = Provenance(history=provenance.stored)
    workspace = Workspace(scanner, store, None, str(state.replaced / run.run), notify, provenance)
    for record in records:
        for path, artifact in record.outputs.items():
            workspace.restore(path, artifact, run.run)
