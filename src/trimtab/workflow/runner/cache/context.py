"""What the cache needs to know of the folder and the machine in which a task runs."""

from typing import Protocol

from msgspec import Struct

from trimtab.workflow.runner.cache.machine import Machine
from trimtab.workflow.runner.cache.read_listener import ReadListener
from trimtab.workflow.runner.cache.side_files import SideFiles
from trimtab.workflow.runner.cache.work_folder import WorkFolder
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.provenance import Provenance
from trimtab.workflow.store.store import Store

# Stands for the image's digest before there is a pod. It matches every digest.
ANY_IMAGE = "any"


class ImageDigest(Protocol):
    def __call__(self, *, wait: bool) -> str | None:
        """The digest of the image that the task runs in, if it has one and that is known."""


class CacheContext(Struct, kw_only=True):
    """Every path here is absolute."""

    # The folder in which the task runs.
    root: str
    # The workflow's own folder, which `root` may be a copy of.
    project_root: str
    # trimtab's own folders, whose files are no task's inputs.
    internal: tuple[str, ...]
    scratch: str
    store: Store
    # False for a pod with no store, whose temporary store is lost when it ends.
    is_shared: bool = True
    machine: Machine
    provenance: Provenance
    side_files: SideFiles
    # The parts of each instance's last key, which explain a miss.
    keys: Ledger
    # The variables that every task inherits, without the secrets.
    environment: dict[str, str]
    secrets: dict[str, str]
    image: ImageDigest = lambda *, wait: None
    # The full paths of the outputs whose tasks are running now.
    outputs_in_progress: set[str] = set()
    # Set if the run has a work folder of its own.
    work: WorkFolder | None = None
    reads: ReadListener = ReadListener()

    @property
    def run_root(self) -> str:
        """The folder that gets the run's outputs."""
        return self.work.root if self.work else self.project_root

    def image_matches(self, digest: str | None) -> bool:
        return (known := self.image(wait=True)) == digest or (known == ANY_IMAGE and digest is not None)
