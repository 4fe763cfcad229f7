"""The outcomes of a run and its task instances. These are stored, so a field may be added but not changed."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from trimtab.workflow.spec import limits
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
    # Identifies this outcome in the cache keys of later tasks. It is the key, or else a unique value.
    stamp: str | None = None
    # What an uncached task read, for a resume to check: JSON, or its digest in the store.
    reads: str | None = None
    # On a cluster, the digest of its image.
    image: str | None = None
    # The digest of the whole outcome in the store, if it was too large for a termination message.
    spilled: str | None = None
    # The most bytes of memory that its processes held at once, and the CPU time that they used.
    peak_memory: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    cpu_seconds: Seconds | None = None
    # Of a task with `nodes`, the rank that failed first.
    rank: int | None = None


class Record(TaskOutcome, kw_only=True, omit_defaults=True):
    name: str
    task: str
    matrix: dict[str, str] = {}
    attempts: Attempts = 0
    started: Time | None = None
    nodes: Annotated[int, Meta(ge=1, le=limits.NODES)] = 1


class Summary(Struct, kw_only=True):
    run: str
    workflow: str
    # Empty for a run on a cluster that was not submitted from a file.
    file: str
    started: Time
    state: RunState = "running"
    # The time of all its passes together, without the pause before a resume.
    seconds: Seconds | None = None
    # While it runs, its time so far counts from this moment. If None, it counts from `started`.
    timed_from: Time | None = None
    # Whether it waits for another run in its folder to end.
    queued: bool = False
    # The params given with -p, and then all of them.
    given: dict[str, str] = {}
    params: dict[str, str] = {}
    only: list[str] = []
    isolate: bool = False
    store: str | None = None
    counts: dict[str, int] = {}
    # The short results as text, by `task.result`. None until the run has ended.
    results: dict[str, str] | None = None
    # The names of the results whose text is JSON, such as a number. None if that was not recorded.
    non_strings: list[str] | None = None
    # Whether a task with no matrix has results that `results` leaves out, and whether a matrix has results.
    more_results: bool = False
    matrix_results: bool = False
    # On a cluster, the first of the runs that this one resumes. Its logs are under that name.
    resumes: str | None = None
    # The names given with `trimtab tag`. An engine fills these in when it reads the run.
    tags: list[str] = []
    # The digest, in the run's store, of the record of what the run started from.
    origin: str | None = None
    # Where a run that had a work folder of its own left its outputs.
    outputs_folder: str | None = None
    # Who started it, as `user@host`.
    user: str | None = None

    @property
    def is_complete(self) -> bool:
        """Whether it holds the run's results. Those that 0.1.0 saved have no paths and no types."""
        return self.results is not None and self.non_strings is not None


class Shape(Struct, frozen=True, omit_defaults=True):
    """A task's place in the graph. It is stored with the run, since the workflow file may change."""

    needs: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()
    final: bool = False
    allow_failure: bool = False

    @classmethod
    def of(cls, task: Task) -> "Shape":
        return cls(task.needs, task.mentions, task.final, task.allow_failure)
