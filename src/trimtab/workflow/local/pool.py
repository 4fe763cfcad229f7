"""The folder through which one user's runs on a machine see each other's tasks.

Each run has a file there with its tickets, and holds a lock on it. If the run dies, the kernel frees the
lock, and the next reader removes the file.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator

import msgspec

from trimtab.workflow.local import machine_size
from trimtab.workflow.local.admission import PoolMember, Scheduler, Ticket
from trimtab.workflow.spec import values
from trimtab.workflow.store.backends import disk

VARIABLE = "TRIMTAB_POOL"
_MEMBER = ".run"
_decode = msgspec.json.Decoder(PoolMember).decode


def default_folder() -> str:
    if results := os.environ.get(values.RESULTS):
        # A run that a task starts works within that task's share. It must not wait for that task.
        return f"{results}.pool"
    # Jobs that were given different cores, as under Slurm, do not compete.
    cores = hashlib.sha256(ascii(sorted(machine_size.usable_cpus())).encode()).hexdigest()[:8]
    return os.path.abspath(os.environ.get(VARIABLE) or f"/tmp/trimtab-{os.getuid()}-{cores}")


class Pool:
    """It touches the disk only once a task has missed the cache."""

    def __init__(self, run: str, folder: str, spare: str, notify: Callable[[str], None]) -> None:
        """If `folder` cannot be used, the run is alone in `spare`."""
        self.folder, self._spare, self._notify = folder, spare, notify
        self.member = PoolMember(run=run, pid=os.getpid())
        self._name = f"{os.urandom(8).hex()}{_MEMBER}"
        # Guards `member`, and wakes this run's waiting tasks.
        self.change = threading.Condition()
        self._guard: int | None = None
        self._file: int | None = None
        self._saved = b""
        self._others: tuple[float, list[PoolMember]] = (0.0, [])
        self._activity = machine_size.Activity()
        self.size = functools.cache(machine_size.measure)

    def lock(self) -> int:
        """While any process has this descriptor open, the run's tickets count."""
        with self.changing():
            assert self._file is not None
            return self._file

    def _open(self) -> int:
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            if os.getuid() != os.lstat(self.folder).st_uid:
                raise PermissionError(0, "it belongs to another user")
            return os.open(f"{self.folder}/lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            if self.folder == self._spare:
                raise
            self._notify(
                f"warning: this run does not share the machine with others, since it cannot use "
                f"{self.folder}: {error.strerror}. Set {VARIABLE} to a folder of your own."
            )
            self.folder = self._spare
            return self._open()

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """No other run changes its tickets meanwhile. Afterwards, all see this run's."""
        with self.change:
            guard = self._guard = self._open() if self._guard is None else self._guard
            fcntl.flock(guard, fcntl.LOCK_EX)
            try:
                if self._file is None:
                    self._file = os.open(f"{self.folder}/{self._name}", os.O_RDWR | os.O_CREAT, 0o600)
                    fcntl.flock(self._file, fcntl.LOCK_EX)
                self._others = (0.0, [])
                yield
            finally:
                self._save()
                fcntl.flock(guard, fcntl.LOCK_UN)

    def _save(self) -> None:
        data = msgspec.json.encode(self.member).ljust(len(self._saved))
        if self._file is not None and data != self._saved:
            # On a full disk the others see old tickets, which is better than a failed task.
            with contextlib.suppress(OSError):
                os.pwrite(self._file, data, 0)
                self._saved = data
            self.change.notify_all()

    def others(self) -> list[PoolMember]:
        """Inside `changing` it is exact. Outside, it is as that last saw them."""
        if not self._others[0]:
            names: list[str] = []
            with contextlib.suppress(FileNotFoundError):
                names = [name for name in os.listdir(self.folder) if name.endswith(_MEMBER)]
            found = (self._read(f"{self.folder}/{name}") for name in names if name != self._name)
            self._others = (time.monotonic(), list(filter(None, found)))
        return self._others[1]

    @property
    def age(self) -> float:
        """The seconds since the others' files were read."""
        return time.monotonic() - self._others[0]

    def _read(self, path: str) -> PoolMember | None:
        with contextlib.suppress(OSError, msgspec.DecodeError), open(path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return _decode(file.read())
            os.unlink(path)
            for ticket in _decode(file.read()).tickets:
                self.remove_notes(ticket)
        return None

    def note_end(self, key: str) -> None:
        """The lock's file holds a time for each first byte of a key. Call this inside `changing`."""
        assert self._guard is not None
        os.pwrite(self._guard, time.time_ns().to_bytes(8), 8 * int(key[:2], 16))

    def last_end(self, key: str) -> float:
        """When a task whose key begins like this one last ended."""
        assert self._guard is not None
        return int.from_bytes(os.pread(self._guard, 8, 8 * int(key[:2], 16))) / 1e9

    def note(self, ticket: Ticket, kind: str) -> str:
        """A file about a ticket. "wanted" asks for its "reads"."""
        return f"{self.folder}/{ticket.since}.{kind}"

    def remove_notes(self, ticket: Ticket) -> None:
        if os.path.exists(self.note(ticket, "wanted")):
            disk.remove(self.note(ticket, "reads"))
            disk.remove(self.note(ticket, "wanted"))

    def admission(self) -> Scheduler:
        def is_idle(member: PoolMember) -> bool:
            started = max(ticket.started for ticket in member.tickets)
            return self._activity.is_idle(member.pid, started)

        return Scheduler([self.member, *self.others()], self.size(), is_idle)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Meanwhile other runs may use this one's cpu, and none waits for its results."""
        # Held throughout, so that no thread has the pool locked when the process stops.
        with self.change:
            self._set_paused(True)
            try:
                yield
            finally:
                self._set_paused(False)

    def _set_paused(self, paused: bool) -> None:
        if self._file is not None:
            with self.changing():
                self.member.paused = paused

    def close(self) -> None:
        if self._file is not None and not self.member.tickets:
            disk.remove(f"{self.folder}/{self._name}")
        for descriptor in (self._file, self._guard):
            if descriptor is not None:
                os.close(descriptor)
        self._file = self._guard = None
