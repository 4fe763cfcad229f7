"""What the runner needs from whoever calls it: a place to work, and somebody to tell."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct

from trimtab.workflow.runner.cache.machine import Machine
from trimtab.workflow.runner.cache.side_files import SideFiles
from trimtab.workflow.runner.observe.tracers import Tracers
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.provenance import Provenance
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.urls import Urls

ANY_IMAGE = "any"


class Image(Protocol):
    def __call__(self, *, wait: bool) -> str | None:
        """The digest of the image that the task runs in, if it has one and that is known."""


class Site(Struct, kw_only=True):
    """A folder in which attempts run. Every path here is absolute."""

    root: str
    # The workflow's own folder, which `root` may be a copy of.
    home: str
    # trimtab's own folders, whose files are no task's inputs.
    internal: tuple[str, ...]
    store: Store
    # Whether the store outlasts a pod.
    is_shared: bool = True
    machine: Machine
    tracers: Tracers
    provenance: Provenance
    side_files: SideFiles
    urls: Urls
    digests: Ledger
    # Each instance's last key, by its parts, from which a miss is explained.
    keys: Ledger
    scratch: str
    replaced: str
    checkpoints: str
    # The image as written, or the operating system and architecture.
    platform: str
    # What every task inherits. It holds no secret.
    environment: dict[str, str]
    secrets: dict[str, str]
    image: Image = lambda *, wait: None
    # The command that resumes a run from the checkpoint of that name, if it is still there.
    how_to_resume: Callable[[str, str], str | None] = lambda run, checkpoint: None

    @property
    def is_fresh(self) -> bool:
        """Whether the folder was laid out for one attempt, and goes with it."""
        return self.root != self.home or self.machine.is_pod

    def image_matches(self, digest: str | None) -> bool:
        """For those who ask before there is a pod, any digest may turn out to be right."""
        return (known := self.image(wait=True)) == digest or (known == ANY_IMAGE and digest is not None)


class Listener(Protocol):
    def launching(self, miss: str | None) -> None:
        """It was not in the cache, for this reason, and is about to run."""

    def saving_to(self, note: str, places: Mapping[str, str]) -> None:
        """Its checkpoint's note, and where each part of the checkpoint is, by where that is kept."""

    def signalling(self) -> None:
        """Its processes are about to get TERM or KILL."""

    def ended(self, exit_code: int | None) -> None:
        """None of its processes is left."""

    def spawned(self, process: int, command: str) -> None: ...

    def output(self, data: bytes) -> None: ...

    def notice(self, text: str) -> None: ...

    def transferred(self, label: str, done: int, total: int) -> None: ...


class Stop:
    """Set from another thread. Once `forced`, the rest of the grace period is given up."""

    asked = False
    forced = False


class Stopped(Exception):
    pass
