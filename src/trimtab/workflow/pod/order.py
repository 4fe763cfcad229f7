"""The file that tells a pod what to run, and where the pod finds its things."""

from msgspec import Struct

from trimtab.workflow.records import Record
from trimtab.workflow.spec.model import Task

FORMAT = 1

BASE = "/trimtab"
# Below BASE.
RUNTIME, PART, CREDENTIALS, WORK, VOLUMES = "runtime", "part", "credentials", "work", "volumes"
ORDER_FILE = "part.json"


class Need(Struct, omit_defaults=True):
    """A task that has ended, and that this one needs."""

    task: str
    is_matrix: bool
    records: list[Record]


class Folder(Struct, omit_defaults=True):
    """What was shipped of the workflow's folder, by the digests of manifests."""

    snapshot: str | None = None
    # The inputs that no task makes.
    inputs: str | None = None
    # With no store, the blobs of both, as a base64 zip archive.
    blobs: str | None = None


class Order(Struct, kw_only=True, omit_defaults=True):
    format: int
    workflow: str
    # Tells this run from an earlier one of the same name.
    uid: str
    task: Task
    record: Record
    # Counts the instance's pods: its attempts, and those that the cluster took away.
    launch: int
    # The params that it mentions, and the run's own values.
    values: dict[str, str]
    image: str
    needs: list[Need] = []
    # If `needs` is too large for this file: the files that, joined, hold it compressed.
    needs_files: list[str] = []
    store: str | None = None
    # Tells this cluster's runs from another's in the store.
    home: str = ""
    folder: Folder
    use_cache: bool = True
    # The room in the termination message.
    message_bytes: int = 4096
