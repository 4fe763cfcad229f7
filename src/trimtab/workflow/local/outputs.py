"""Copies a run's outputs out of the store."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from trimtab.workflow.local.history import Summary
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.records import Record
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.workspace import Workspace


def copy(
    state: StateFolder, run: Summary, records: Iterable[Record], to: Path, notify: Callable[[str], None]
) -> None:
    store = state.store(run.store)
    store.check(create=False)
    to.mkdir(parents=True, exist_ok=True)
    scanner = Scanner(os.path.abspath(to), Ledger())
    workspace = Workspace(scanner, store, None, str(state.replaced / run.run), notify)
    for record in records:
        for path, artifact in record.outputs.items():
            workspace.restore(path, artifact)
