"""Restores a large cached file once for all work folders, which then link to it."""

import contextlib
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from trimtab.workflow.local.folder_copy import LARGE
from trimtab.workflow.store.hard_links import HardLinks
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import TreeEntry


class SharedOutputs:
    """They do not link to the store's own file, which an edit of an output would then damage."""

    def __init__(self, folder: Path, links: HardLinks, digests: Ledger) -> None:
        self._folder, self._links, self._scanner = folder, links, Scanner("", digests)

    def share(self, entry: TreeEntry, target: str, write: Callable[[str], None]) -> bool:
        if entry.size <= LARGE:
            return False
        self._folder.mkdir(exist_ok=True)
        path = f"{self._folder}/{entry.content}-{entry.mode:o}"
        with open(f"{path}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._scanner.scan(path).get("") != entry:
                write(path)
                self._scanner.wrote(path, entry)
            with contextlib.suppress(OSError), self._links.changing() as relinking, relinking(path):
                os.link(path, target)
                return True
        return False
