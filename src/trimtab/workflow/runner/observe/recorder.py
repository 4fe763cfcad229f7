"""Keeps the first use of each path by a task, with the path's state at that moment."""

import os
import stat

from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.events import Event, Status

_KERNEL = (b"/proc/", b"/sys/", b"/dev/")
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
        self, ignored: tuple[bytes, ...], system: tuple[bytes, ...], checkpoints: tuple[bytes, ...]
    ) -> None:
        """Each prefix ends with a slash. Below those of `system`, only programs and Python's files count."""
        self._ignored, self._system, self._checkpoints = ignored, system, checkpoints
        # Those that the runner has not been given yet.
        self.events: list[Event] = []
        self._uses: dict[bytes, int] = {}
        self._told: set[tuple[int, bytes]] = set()
        # As the task spelt them, so that a repeat costs one look-up.
        self._libraries: set[bytes] = set()
        self._links: set[bytes] = set()
        # A Python lists folders for imports before our hook loads, so those listings wait here, by process.
        self._starting: dict[int, dict[bytes, Event]] = {}
        self._unhooked: set[int] = set()
        self._ran: set[int] = set()
        # Whether it has written to its checkpoint, and has read something, since the last report.
        self.saved = self.has_news = False

    def is_plain(self, path: bytes) -> bool:
        """Whether a look at it tells nothing new. Most of a short task's calls are such."""
        return path in self._libraries or (
            path.startswith(self._system) and b"python" not in path and b".." not in path
        )

    def use(self, thread: int, path: bytes, how: int) -> None:
        if how <= events.RESOLVE and self.is_plain(path):
            return None
        given = path
        if path.startswith(events.REPORTS):
            return self._hear(thread, path[len(events.REPORTS) :])
        if b"/./" in path or b"//" in path or b"/.." in path or path.endswith((b"/", b"/.")):
            path = self._normalize(thread, path)
        if self._links and not how & events.REPLACE:
            path = self._through_own_links(path)
        if b"/python3" in path and not how & events.CHANGES and _is_library(path):
            if b"/encodings/__" not in path:
                self._libraries.add(given)
            elif thread in self._starting:
                self._unhooked.add(thread)
            return self.tell(events.LIBRARY, path)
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
        if how == events.READ and path.endswith(b".pyc") and (source := source_of(path)):
            return self.use(thread, source, how)
        if not (saves or how & events.CHANGES):
            self.has_news = True
        return self.events.append((how, path, status_of(path)))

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
        """What it reads by a link of its own making is not its own."""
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

    def _hear(self, thread: int, report: bytes) -> None:
        kind, _, subject = report.partition(b"/")
        if kind == b"hooked":
            self._unhooked.discard(thread)
            self._starting.pop(thread, None)
        elif kind in _REPORTED:
            self.tell(_REPORTED[kind], subject)

    def tell(self, kind: int, subject: bytes) -> None:
        if (kind, subject) not in self._told:
            self._told.add((kind, subject))
            self.events.append((kind, subject, None))
            self.has_news = True

    def list_folder(self, thread: int, folder: bytes) -> None:
        skipped = (folder + b"/").startswith((*_KERNEL, *self._ignored))
        if skipped or (events.LIST, folder) in self._told or folder in self._starting.get(thread, ()):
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
        if event[:2] not in self._told:
            self._told.add((event[0], event[1]))
            self.events.append(event)
            self.has_news = True

    def replace_program(self, thread: int) -> None:
        """The process is about to run another program."""
        self._settle(thread)
        self._starting[thread] = {}
        self._ran.add(thread)

    def has_run(self, thread: int) -> bool:
        return thread in self._ran

    def _settle(self, thread: int) -> None:
        for event in self._starting.pop(thread, {}).values():
            self._add_listing(event)
        if thread in self._unhooked:
            # Nothing tells which variables such a Python reads.
            self._unhooked.remove(thread)
            self.tell(events.VARIABLE, b"")
            self.tell(events.UNHOOKED, b"")

    def take(self) -> list[Event]:
        found, self.events = self.events, []
        return found

    def report(self, *, last: bool) -> list[Event]:
        """The events since the last report."""
        for thread in list(self._starting) if last else ():
            self._settle(thread)
        # A process that is still starting may yet turn out to have listed these for imports only.
        waiting = [event for listed in self._starting.values() for event in listed.values()]
        self.saved = self.has_news = False
        return self.take() + waiting


def _is_library(path: bytes) -> bool:
    before, found, rest = path.rpartition(b"/python3")
    version = rest.partition(b"/")[0].strip(b".t0123456789")
    return bool(found) and not version and before.endswith((b"/lib", b"/lib64"))


def source_of(compiled: bytes) -> bytes | None:
    """Python trusts a module's size and mtime, so it would run old code after an edit that keeps both."""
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
