"""What became of a run and its task instances. These are stored, so a field may be added but not changed."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from trimtab.workflow.spec.model import Task

State = Literal["pending", "waiting", "running", "succeeded", "cached", "failed", "skipped", "cancelled"]
RunState = Literal["running", "succeeded", "failed", "cancelled"]
DONE = ("succeeded", "cached")
UNFINISHED = ("pending", "waiting", "running")

# Each value is JSON as the task wrote it, so that 1.10 stays 1.10.
Results = dict[str, Raw]
# With these bounds, a damaged number is refused where it is read, and not where it is shown.
Time = Annotated[float, Meta(ge=0, le=2**37)]
# A node's clock may be set back while a pod runs.
Seconds = Annotated[float, Meta(ge=-(2**37), le=2**37)]
Attempts = Annotated[int, Meta(ge=0, le=100_000)]


class Artifact(Struct, frozen=True, omit_defaults=True):
    """An output in the store. With a mode, `digest` names a file's content; without, a manifest."""

    digest: str
    size: Annotated[int, Meta(ge=0, le=2**62)]
    mode: int | None = None


class TaskOutcome(Struct, kw_only=True, omit_defaults=True):
    state: State
    exit_code: int | None = None
    seconds: Seconds = 0.0
    results: Results = {}
    outputs: dict[str, Artifact] = {}
    # Why it failed, was skipped or was cancelled.
    reason: str | None = None
    # Why it was not found in the cache.
    miss: str | None = None
    # Its entry in the cache, and the run that made that entry.
    key: str | None = None
    cached_from: str | None = None
    # While this stays the same, a resumed run keeps the outcome.
    fingerprint: str | None = None
    # Stands for this outcome in the keys of the tasks that follow: the key, or else something unique.
    stamp: str | None = None
    # What a result that is not cached had used, for a resume: JSON, or the digest of that in the store.
    reads: str | None = None
    # On a cluster, the digest of its image.
    image: str | None = None
    # Set when it was too large for a pod's termination message: the digest of all of it in the store.
    spilled: str | None = None


class Record(TaskOutcome, kw_only=True, omit_defaults=True):
    name: str
    task: str
    matrix: dict[str, str] = {}
    attempts: Attempts = 0
    started: Time | None = None


class Summary(Struct, kw_only=True):
    run: str
    workflow: str
    # Empty for a run on a cluster that was not submitted from a file.
    file: str
    started: Time
    state: RunState = "running"
    seconds: Seconds | None = None
    # Whether it waits for another run in its folder to end.
    queued: bool = False
    # The params given with -p, and then all of them.
    given: dict[str, str] = {}
    params: dict[str, str] = {}
    only: list[str] = []
    isolate: bool = False
    store: str | None = None
    counts: dict[str, int] = {}
    # The short ones as text, by `task.result`. None until the run has ended.
    results: dict[str, str] | None = None
    # Those of them whose text is JSON, such as a number. None if that was not recorded.
    non_strings: list[str] | None = None


class Shape(Struct, frozen=True, omit_defaults=True):
    """A task's place in its run. The workflow file may have changed since."""

    needs: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()
    final: bool = False
    allow_failure: bool = False

    @classmethod
    def of(cls, task: Task) -> "Shape":
        return cls(task.needs, task.mentions, task.final, task.allow_failure)
