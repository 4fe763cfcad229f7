"""What the runner needs from its caller: a folder to work in, and a listener for its events."""

from collections.abc import Callable, Mapping
from pathlib import Path

from trimtab.workflow.runner.cache.context import CacheContext
from trimtab.workflow.runner.observe.tracers import Tracers
from trimtab.workflow.spec.model import Task
from trimtab.workflow.store.backends.disk import SyncQueue
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.urls import Urls

_TAIL = 2**14


class RunContext(CacheContext, kw_only=True):
    """A folder in which attempts run. Every path here is absolute."""

    tracers: Tracers
    urls: Urls
    digests: Ledger
    # Where a user's file is moved if it lies at an output's path.
    replaced: str
    checkpoints: str
    # The names of those that had no metadata before any task started.
    old_checkpoints: frozenset[str] = frozenset()
    # Where the chunks of the tasks' metrics go. None for a pod with no store.
    metrics: str | None = None
    # The image as written, or the operating system and architecture.
    platform: str
    # Gives the command that resumes a run from the checkpoint of that name, if it is still there.
    how_to_resume: Callable[[str, str], str | None] = lambda run, checkpoint: None
    # Gives the folder of the task's Python environment, and builds or fetches it if need be.
    python: Callable[[Task, Callable[[str], None], Callable[[], None]], Path] | None = None
    # Where work waits that a shared store has refused. A pod has no such place.
    unstored: str | None = None
    # Collects the files of a local run's outputs. A pod's are safe once they are in the store.
    unsynced: SyncQueue | None = None

    @property
    def is_sandbox(self) -> bool:
        """Whether the folder was made for one attempt, and is deleted after it."""
        return self.root != self.run_root or self.machine.is_pod

    def close(self) -> None:
        self.tracers.close()
        for records in (self.digests, self.keys, self.provenance):
            records.flush()


class Listener:
    """Receives an attempt's events. By default it ignores them."""

    # The end of what the task has printed.
    last_output = b""

    def launching(self, miss: str | None) -> None:
        """The task is about to run. `miss` says why it was not in the cache."""

    def saving_to(self, metadata: str, places: Mapping[str, str]) -> None:
        """Gives the checkpoint's metadata file, and its places as `Checkpoint.places` has them."""

    def signalling(self) -> None:
        """The task's processes are about to get TERM or KILL."""

    def ended(self, exit_code: int | None) -> None:
        """None of the task's processes is left."""

    def wait_for_store(self, error: Exception, seconds_of_work: float) -> bool:
        """The store has refused finished work. Returns whether to try again now."""
        return False

    def spawned(self, process: int, command: str) -> None: ...

    def output(self, data: bytes) -> None:
        self.last_output = (self.last_output + data)[-_TAIL:]

    def wrote_metrics(self, path: str) -> None:
        """That chunk of metrics is new, or has grown."""

    def notice(self, text: str) -> None: ...

    def transferred(self, label: str, done: int, total: int) -> None: ...


class Stop:
    """Set from another thread. `forced` skips the rest of the grace period."""

    asked = False
    forced = False

    def check(self) -> None:
        if self.asked:
            raise Stopped


class Stopped(Exception):
    pass
