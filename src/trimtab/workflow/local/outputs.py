"""Copies a run's outputs out of the store."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.records import Record
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.workspace import Workspace


def copy(
    state: StateFolder, run: RunFolder, records: Iterable[Record], to: Path, notify: Callable[[str], None]
) -> None:
    store = state.store(run.summary().store)
    store.check(create=False)
    to.mkdir(parents=True, exist_ok=True)
    scanner = Scanner(os.path.abspath(to), Ledger())
    workspace = Workspace(scanner, store, None, str(state.replaced / run.name), notify)
    for record in records:
        for path, artifact in record.outputs.items():
            workspace.restore(path, artifact)
