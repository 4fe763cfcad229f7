"""Gathers what a run's tasks use, and which version of each file they saw."""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from trimtab.workflow.runner.cache import dependencies, packages, read_listener
from trimtab.workflow.runner.cache.dependencies import Dependency
from trimtab.workflow.runner.cache.record import UsageRecord
from trimtab.workflow.runner.observe import events

if TYPE_CHECKING:
    from trimtab.workflow.runner.observe.trace import Trace

# A file's size, mtime and inode. Not its ctime, which a new hard link changes too.
Version = tuple[int, int, int]
_FILES = (f"{dependencies.FILE} ", f"{dependencies.STAMP} ")
_OTHERS = (f"{dependencies.PACKAGE} ", f"{dependencies.VARIABLE} ")


def version_of(status: os.stat_result) -> Version:
    return status.st_size, status.st_mtime_ns, status.st_ino


def files_in(reads: UsageRecord) -> set[str]:
    """The files that an execution read. None are known if it was not observed."""
    if reads.unobserved:
        return set()
    named = {label.partition(" ")[2] for label in reads.digests if label.startswith(_FILES)}
    return named.difference(reads.unopened, reads.side_files)


class RunReads(read_listener.ReadListener):
    """Paths are relative to `root`. They start with ".." for the rest of `top`, and else are absolute."""

    def __init__(self, root: str, top: str, watched: Collection[str]) -> None:
        """The version of a `watched` file is noted at each use. There are few of them."""
        self._root, self._top, self._watched = root, top, set(watched)
        self._lock = threading.Lock()
        self.used: set[str] = set()
        self.versions: dict[str, set[Version]] = {}
        # When a file was first used, if its version at that time is not known.
        self.first_use: dict[str, int] = {}
        self.written: set[str] = set()
        self.sites: set[str] = set()
        self.variables: set[str] = set()
        self.unobserved = False

    def declared(self, paths: Collection[str]) -> None:
        self._use(set(paths))

    def reused(self, root: str, reads: UsageRecord) -> None:
        files = {self._name(path) if path[:1] == "/" else path for path in files_in(reads)}
        # A sandbox has the files as they were at the start.
        self._use(files if root == self._root else files - self._watched)
        with self._lock:
            self.used |= files
            self.written.update(reads.side_files)
        self._note_environment(reads)

    def recorded(self, reads: UsageRecord) -> None:
        outside = {path for path in files_in(reads) if path[:1] == "/" and self._name(path) == path}
        self._use(outside)
        self._note_environment(reads)

    def traced(self, root: str, trace: "Trace | None") -> None:
        if trace is None:
            self.unobserved = True
            return
        inside, is_own = f"{root}/", root == self._root
        opened = read_listener.opened(self._top if is_own else root, trace)
        changed = (path for path, how in trace.uses.items() if how & events.CHANGES)
        with self._lock:
            for path, (mode, size, mtime, _, inode) in opened.items():
                name = path[len(inside) :] if path.startswith(inside) else self._name(path)
                if stat.S_ISREG(mode) and name not in self.written:
                    self.used.add(name)
                    self.versions.setdefault(name, set()).update([(size, mtime, inode)] if is_own else [])
            self.written.update(path[len(inside) :] for path in changed if path.startswith(inside))
            self.variables |= trace.reported[events.VARIABLE]
            self._note_sites(
                found[0] for found in map(packages.split, trace.reported[events.LIBRARY]) if found
            )

    def _name(self, path: str) -> str:
        is_beside = path.startswith(f"{self._top}/") and not path.startswith(f"{self._root}/")
        return os.path.relpath(path, self._root) if is_beside else path

    def _use(self, paths: set[str]) -> None:
        with self._lock:
            paths -= self.written
            self.used |= paths
            for path in paths & self._watched:
                with contextlib.suppress(OSError):
                    self.versions.setdefault(path, set()).add(version_of(os.stat(f"{self._root}/{path}")))
            # Not set.difference, which would go through all earlier files for each task.
            fresh = (path for path in paths - self._watched if path not in self.first_use)
            self.first_use |= dict.fromkeys(fresh, time.time_ns())

    def _note_environment(self, reads: UsageRecord) -> None:
        found = [Dependency.parse(label) for label in reads.digests if label.startswith(_OTHERS)]
        with self._lock:
            self.unobserved |= bool(reads.unobserved)
            self._note_sites(dep.subject for dep in found if dep.kind == dependencies.PACKAGE)
            self.variables.update(dep.subject for dep in found if dep.kind == dependencies.VARIABLE)

    def _note_sites(self, folders: Iterable[str]) -> None:
        self.sites.update(
            os.path.join(self._root, f) for f in set(folders) if f.endswith(packages.SITE_NAMES)
        )
