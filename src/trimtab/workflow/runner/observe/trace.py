"""Collects what the tracer has reported about one attempt."""

import functools
import os
import sys
import time
from collections.abc import Iterable

from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.events import Status

_OWN = events.REPLACE | events.MOVE_IN


class Trace:
    """Every path is absolute."""

    def __init__(self, began: int | None = None) -> None:
        self.began = began or time.time_ns()
        # What the task did with each path, apart from reading its own writes.
        self.uses: dict[str, int] = {}
        # Each path's state when it was first used.
        self.first: dict[str, Status | None] = {}
        # Small files that were hashed while the task ran. A digest is valid if its file has not changed.
        self.hashed: dict[str, str] = {}
        self.listings: dict[str, list[str]] = {}
        self.reported: dict[int, set[str]] = {kind: set() for kind in range(events.SOURCED, 0)}
        # The folders that the task made and listed, and the files that it read in a folder which it
        # made after finding it missing. A later run may find and reuse both.
        self.own_listings: set[str] = set()
        self.reusable: set[str] = set()
        self._made_on_demand: set[str] = set()
        self._real_writes: tuple[set[str], set[str]] | None = None
        # The folders that the task tried to make, and that already existed.
        self.ensured: set[str] = set()
        # The folders that it made or moved into place.
        self._own_folders: set[str] = set()
        self._moved_in: set[str] = set()
        self._is_own: dict[str, bool] = {}

    def add(self, reported: Iterable[events.Event]) -> list[str]:
        """Returns the paths whose first use was a read."""
        self._real_writes, read = None, []
        uses, first, encoding = self.uses, self.first, sys.getfilesystemencoding()
        for how, subject, state in reported:
            path = subject.decode(encoding, "surrogateescape")
            if isinstance(state, list):
                if self.is_own(path):
                    self.own_listings.add(path)
                else:
                    self.listings.setdefault(path, [os.fsdecode(name) for name in state])
            elif how < 0:
                self.reported[how].add(path)
            elif how == events.READ and path not in uses and not (self._own_folders and self.is_own(path)):
                uses[path], first[path] = how, state
                read.append(path)
            else:
                self._add_use(path, how, state)
        return read

    def _add_use(self, path: str, how: int, state: Status | None) -> None:
        known = self.uses.get(path, 0)
        if how == events.MAKE_FOLDER and state:
            self.ensured.add(path)
            return
        # A write to a missing path makes it.
        how |= events.REPLACE if how & events.CHANGES and not state else 0
        if known & _OWN or self.is_own(path):
            if how & events.READ and _is_below(path, self._made_on_demand):
                self.reusable.add(path)
            how &= events.CHANGES
        if how:
            self.uses[path] = known | how
            self.first.setdefault(path, state)
        if how & (events.MAKE_FOLDER | events.MOVE_IN):
            self._made_on_demand.update([path] if known & events.LOOKS and not self.first[path] else [])
            self._own_folders.add(path)
            self._is_own = {}
        if how & events.MOVE_IN:
            self._moved_in.add(path)

    def is_own(self, path: str) -> bool:
        """Whether it is, or lies in, a folder that the task made."""
        folder = path[: path.rfind("/")]
        if folder not in self._is_own:
            self._is_own[folder] = _is_below(folder, self._own_folders)
        return self._is_own[folder] or path in self._own_folders

    def wrote(self, path: str) -> bool:
        return bool(self.uses.get(path, 0) & events.CHANGES) or _is_below(path, self._moved_in)

    def wrote_by_any_name(self, path: str) -> bool:
        """As `wrote`, though the task may have reached the path through other links."""
        real_folder = functools.cache(os.path.realpath)

        def real(spelt: str) -> str:
            folder, _, name = spelt.rpartition("/")
            return f"{real_folder(folder)}/{name}"

        if self._real_writes is None:
            written = (path for path, how in self.uses.items() if how & events.CHANGES)
            self._real_writes = (set(map(real, written)), set(map(real, self._moved_in)))
        return real(path) in self._real_writes[0] or _is_below(real(path), self._real_writes[1])


def _is_below(path: str, folders: set[str]) -> bool:
    while folders and path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(folders and path)
