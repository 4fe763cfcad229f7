"""Records the first use of each path by a task, with the path's state at that moment."""

import os
import re
import signal
import stat
import time

from trimtab.workflow.runner.observe import copy_on_write, events
from trimtab.workflow.runner.observe.events import Event, Status

_KERNEL = (b"/proc/", b"/sys/", b"/dev/")
_NEEDS_NORMALIZING = re.compile(rb"/(?:\.?(?:/|\Z)|\.\.)").search
_LIB = (b"/lib", b"/lib64")
_REPORTED = {
    b"search": events.SEARCH,
    b"module": events.MODULE,
    b"submodule": events.SUBMODULE,
    b"distribution": events.DISTRIBUTION,
    b"variable": events.VARIABLE,
}


def status_of(path: bytes) -> Status | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


class Recorder:
    def __init__(
        self,
        ignored: tuple[bytes, ...],
        system: tuple[bytes, ...],
        checkpoints: tuple[bytes, ...],
        copies: tuple[bytes, ...] = (),
    ) -> None:
        """Each prefix ends with a slash. Below those of `system`, only programs and Python's files count.

        Below those of `copies`, a file may be a link to the user's, which the task must not change.
        """
        self._copies, self._began = copies, time.time_ns()
        self._ignored, self._system, self._checkpoints = ignored, system, checkpoints
        # The events that the runner has not been sent yet.
        self.events: list[Event] = []
        self._uses: dict[bytes, int] = {}
        self._reported: set[tuple[int, bytes]] = set()
        # The library paths seen so far, as the task wrote them, so that a repeat costs one look-up.
        self._libraries: set[bytes] = set()
        self._links: set[bytes] = set()
        # The folders to whose files none of the special cases in `use` applies.
        self._ordinary: set[bytes] = set()
        # A Python lists folders for imports before our hook loads, so those listings wait here, by process.
        self._starting: dict[int, dict[bytes, Event]] = {}
        self._unhooked: set[int] = set()
        self._ran: set[int] = set()
        # Since the last report: whether the task wrote to its checkpoint, and whether it read anything new.
        self.saved = self.has_news = False

    def is_irrelevant(self, path: bytes) -> bool:
        """Whether a look at the path tells nothing new. That holds for most calls of a short task."""
        # On bytes, `find` is several times as fast as `in`.
        return path in self._libraries or (
            path.startswith(self._system) and path.find(b"python") < 0 and path.find(b"..") < 0
        )

    def use(self, thread: int, path: bytes, how: int) -> None:
        if how <= events.RESOLVE:
            folder, _, name = path.rpartition(b"/")
            if folder in self._ordinary and name.strip(b".") and not name.endswith(b".pyc"):
                if not (known := self._uses.get(path, 0)) & how:
                    self._uses[path], self.has_news = known | how, True
                    self.events.append((how, path, status_of(path)))
                return None
            if self.is_irrelevant(path):
                return None
        elif self._copies and how & (events.WRITE | events.CHANGE_MODE):
            self.before_change(thread, path, keep_content=True)
        given = path
        if path.startswith(events.REPORTS):
            return self._parse_report(thread, path[len(events.REPORTS) :])
        if _NEEDS_NORMALIZING(path):
            path = self._normalize(thread, path)
        if self._links and not how & events.REPLACE:
            path = self._through_own_links(path)
        may_be_library = path.find(b"/python3") >= 0
        if may_be_library and not how & events.CHANGES and _is_library(path):
            if path.find(b"/encodings/__") < 0:
                self._libraries.add(given)
            elif thread in self._starting:
                self._unhooked.add(thread)
            return self.add_event(events.LIBRARY, path)
        if path.startswith(_KERNEL) and not path.startswith(b"/dev/shm/"):
            return self._use_kernel_path(thread, path, how)
        saves = (path + b"/").startswith(self._checkpoints)
        if saves and how & events.CHANGES:
            self.saved = True
        known = self._uses.get(path, 0)
        if known & how == how or path.startswith(self._ignored):
            return None
        self._uses[path] = known | how
        if how & events.MAKE_LINK:
            self._links.add(path)
            self._ordinary.clear()
        if how == events.READ and path.endswith(b".pyc") and (source := source_of(path)):
            return self.use(thread, source, how)
        if not (saves or how & events.CHANGES):
            self.has_news = True
            folder = path.rpartition(b"/")[0]
            if not (may_be_library or self._links or path.startswith(self._system) or folder.endswith(_LIB)):
                self._ordinary.add(folder)
        return self.events.append((how, path, status_of(path)))

    def before_change(self, thread: int, path: bytes, *, keep_content: bool) -> None:
        try:
            if self._copies:
                copy_on_write.separate(path, self._copies, self._began, keep_content=keep_content)
        except OSError:
            # The disk is full, and the call would change the user's file.
            os.kill(thread, signal.SIGKILL)

    def _normalize(self, thread: int, path: bytes) -> bytes:
        head, dots, tail = (path + b"/").rpartition(b"/../")
        # The loader's search for a wheel's own libraries is full of these, and a wheel has no links.
        if dots and not (b"-packages/" in head and _is_library(os.path.normpath(head))):
            real = os.path.realpath(head + b"/..")
            if real != os.path.normpath(head + b"/..") and not head.startswith(_KERNEL):
                # It left a linked folder by "..", so where the link leads matters.
                self.use(thread, path.partition(b"/..")[0], events.RESOLVE)
            path = real + b"/" + tail
        return b"/" + os.path.normpath(path).lstrip(b"/")

    def _through_own_links(self, path: bytes) -> bytes:
        """Resolves links that the task made, because the files behind them are not the task's own."""
        above = path
        while above and above not in self._links:
            above = above.rpartition(b"/")[0]
        return os.path.realpath(path) if above else path

    def _use_kernel_path(self, thread: int, path: bytes, how: int) -> None:
        parts = path.replace(b"/dev/fd/", b"/proc/self/fd/").split(b"/")[2:]
        # Such a path goes on from a folder that the process has open.
        depth = {b"cwd": 2, b"root": 2, b"fd": 3}.get(parts[1] if parts[1:] else b"", len(parts))
        if parts[0] == b"self" and parts[depth:]:
            start = os.readlink(b"/".join([b"/proc/%d" % thread, *parts[1:depth]]))
            self.use(thread, b"/".join([start, *parts[depth:]]), how)

    def _parse_report(self, thread: int, report: bytes) -> None:
        kind, _, subject = report.partition(b"/")
        if kind == b"hooked":
            self._unhooked.discard(thread)
            self._starting.pop(thread, None)
        elif kind in _REPORTED:
            self.add_event(_REPORTED[kind], subject)

    def add_event(self, kind: int, subject: bytes) -> None:
        if (kind, subject) not in self._reported:
            self._reported.add((kind, subject))
            self.events.append((kind, subject, None))
            self.has_news = True

    def list_folder(self, thread: int, folder: bytes) -> None:
        skipped = (folder + b"/").startswith((*_KERNEL, *self._ignored))
        if skipped or (events.LIST, folder) in self._reported or folder in self._starting.get(thread, ()):
            return
        # A package's version stands for its folders, but any number of packages may add to a namespace.
        if _is_library(folder) and (b"-packages" not in folder or status_of(folder + b"/__init__.py")):
            return
        event = (events.LIST, folder, os.listdir(folder))
        if thread in self._starting:
            self._starting[thread][folder] = event
        else:
            self._add_listing(event)

    def _add_listing(self, event: Event) -> None:
        if event[:2] not in self._reported:
            self._reported.add((event[0], event[1]))
            self.events.append(event)
            self.has_news = True

    def replace_program(self, thread: int) -> None:
        """The process is about to run another program."""
        self._flush_listings(thread)
        self._starting[thread] = {}
        self._ran.add(thread)

    def has_run(self, thread: int) -> bool:
        return thread in self._ran

    def _flush_listings(self, thread: int) -> None:
        for event in self._starting.pop(thread, {}).values():
            self._add_listing(event)
        if thread in self._unhooked:
            # Nothing tells which variables such a Python reads.
            self._unhooked.remove(thread)
            self.add_event(events.VARIABLE, b"")
            self.add_event(events.UNHOOKED, b"")

    def take(self) -> list[Event]:
        found, self.events = self.events, []
        return found

    def report(self, *, last: bool) -> list[Event]:
        """The events since the last report."""
        for thread in list(self._starting) if last else ():
            self._flush_listings(thread)
        # A process that is still starting may yet turn out to have listed these for imports only.
        waiting = [event for listed in self._starting.values() for event in listed.values()]
        self.saved = self.has_news = False
        return self.take() + waiting


def _is_library(path: bytes) -> bool:
    before, found, rest = path.rpartition(b"/python3")
    version = rest.partition(b"/")[0].strip(b".t0123456789")
    return bool(found) and not version and before.endswith(_LIB)


def source_of(compiled: bytes) -> bytes | None:
    """The source of a .pyc file. Also invalidates a stale .pyc, as Python checks only size and mtime."""
    folder, found, name = compiled.rpartition(b"/__pycache__/")
    source = folder + b"/" + name.partition(b".")[0] + b".py"
    if not found or not (edited := status_of(source)) or not stat.S_ISREG(edited[0]):
        return None
    if (built := status_of(compiled)) and built[3] <= edited[3]:
        try:
            # With a wrong magic number it is compiled again. Deleting it could fail a copy of its folder.
            with open(compiled, "r+b") as file:
                file.write(bytes(4))
        except OSError:
            pass
    return source
