"""The base class of the local and cluster engines. They print nothing and install no signal handler."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from trimtab.errors import UserError
from trimtab.workflow.core import approvals, naming, ranks, tags
from trimtab.workflow.core.attempt_times import AttemptTimes
from trimtab.workflow.core.events import RunObserver
from trimtab.workflow.core.records import Record, Results, Summary
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.core.tags import Tag
from trimtab.workflow.local.request import LATEST, Options, RunRequest
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.messages import closest, quote, suggest
from trimtab.workflow.store.backends.backend import Backend
from trimtab.workflow.store.gc.retention import Cleaned, Policy
from trimtab.workflow.store.store import Store

# An engine keeps this many runs in memory, so that reading one again costs only what has changed.
CACHED_RUNS = 24
# Takes an instance, the number of its attempt (0 for a cached log), and a chunk. An empty chunk ends a log.
LogSink = Callable[[Record, int, bytes], None]
# What a command is about, which helps to choose a run when the user names none.
Purpose = Literal["read", "cancel", "approve"]


class RunDetails(Struct):
    summary: Summary
    states: TaskStates
    # Not a copy: it returns the same object, brought up to date, after the next read of the run.
    times: Callable[[], AttemptTimes]
    store: Callable[[], Store]
    # Messages about the whole run, such as why it cannot start.
    notices: list[str] = []

    @property
    def live(self) -> bool:
        return self.summary.state == "running"


class LogFile(NamedTuple):
    backend: Backend
    name: str

    def size(self) -> int:
        item = self.backend.stat(self.name)
        return item.size if item else 0

    def read(self, start: int, end: int) -> bytes:
        return self.backend.read_part(self.name, start, end) if start < end else b""


class Preview(NamedTuple):
    """What a run would do. For a cluster that is a manifest."""

    states: TaskStates
    # The user's files that are in the way of an output.
    moved: list[str]
    manifest: dict[str, Any] | None = None


class Engine(ABC):
    """Every method blocks, and may be called from any thread. A run's `name` may also be one of its tags."""

    on_cluster = False
    # Errors that may go away by themselves, so a caller that waits for a run tries again.
    transient_errors: tuple[type[UserError], ...] = ()
    # The folder or the namespace.
    place: str

    def __init__(self, path: Path) -> None:
        """`path` is a workflow file, or its folder."""
        self._path, self.folder = path, path if os.path.isdir(path) else path.parent

    @abstractmethod
    def summaries(self, *, watch: bool = False) -> list[Summary]:
        """Every run, newest first. `watch` is for a caller that will call this repeatedly."""

    @abstractmethod
    def summary(self, name: str) -> Summary:
        """The counts and results may be missing until the run has ended, and the tags may be missing."""

    @abstractmethod
    def read(self, name: str, *, partial: bool = False) -> RunDetails:
        """With `partial`, a failure to fetch results from the store gives a notice and not an error."""

    @abstractmethod
    def logs(self, name: str, task: str | None, sink: LogSink, *, follow: RunObserver | None = None) -> None:
        """With `follow`, it continues until the run ends, and that observer gets any notices."""

    @abstractmethod
    def log_file(self, run: RunDetails, record: Record, number: int) -> LogFile | None:
        """`number` 0 means the last log of the run that made the record, which may be an earlier run."""

    @abstractmethod
    def preview(self, request: RunRequest, observer: RunObserver) -> Preview: ...

    @abstractmethod
    def run(self, request: RunRequest, observer: RunObserver) -> tuple[Summary, TaskStates]:
        """Returns when the run has ended, or when the observer detaches from it."""

    @abstractmethod
    def submit(
        self, request: RunRequest, observer: RunObserver, *, attached: bool = False, may_fork: bool = False
    ) -> str:
        """Starts the run and returns its name. An `attached` local run is cancelled if this process ends.

        `may_fork` says that this process is trimtab's own, and has no file open.
        """

    @abstractmethod
    def collect(self, policy: Policy, store: str | None, *, dry_run: bool) -> Cleaned:
        """Removes old runs, and the stored data that no other run needs."""

    @abstractmethod
    def default_run(self, purpose: Purpose) -> str:
        """The run that a command means when it names none."""

    @abstractmethod
    def tags(self) -> list[Tag]:
        """Sorted by name."""

    @abstractmethod
    def _set_tag(self, tag: Tag, run: Summary) -> None: ...

    @abstractmethod
    def _remove_tag(self, tag: Tag) -> None: ...

    @abstractmethod
    def _exists(self, name: str) -> bool:
        """Whether a run has this name."""

    @abstractmethod
    def _last_run_of(self, file: Path) -> Summary | None: ...

    @abstractmethod
    def _check_resume(self, earlier: Summary, file: Path) -> None:
        """Raises UserError if the run cannot be resumed with this file."""

    @abstractmethod
    def _send_cancel(self, name: str, interrupt: bool) -> None: ...

    @abstractmethod
    def _send_answer(self, name: str, task: str, approved: bool) -> None: ...

    def _require_own(self, summary: Summary, action: str) -> None:  # noqa: B027
        """Raises UserError if the run can only be read from here."""

    def _tags_beside(self, run: Summary) -> list[Tag]:
        """The tags that a new tag of this run must not clash with."""
        return self.tags()

    def check(self) -> None:  # noqa: B027
        """Fails now if the cluster or the store cannot be reached."""

    def knows(self, name: str) -> bool:
        """Whether this is the name or a tag of a run."""
        return self._exists(name) or any(tag.name == name for tag in self.tags())

    def tag(self, name: str, tag: str, *, move: bool = False) -> list[str]:
        """With `move`, it takes the tag from any other run. Returns the runs that lost it."""
        run = self.summary(name)
        tags.check(tag, run.workflow, isinstance(tag, str) and self._exists(tag))
        others = tags.others_named(self._tags_beside(run), new := Tag(tag, run.run))
        if others and not move:
            raise TagTaken(f"{others[0]} already has the tag {quote(tag)}.")
        # In this order, so that an interruption leaves no run unprotected.
        self._set_tag(new, run)
        for other in others:
            self._remove_tag(Tag(tag, other))
        return others

    def untag(self, tag: str) -> list[str]:
        """Returns the runs that lost it."""
        known = self.tags()
        if not (found := [each for each in known if each.name == tag]):
            fix = suggest(str(tag), (each.name for each in known), 'See "trimtab tag".')
            raise UserError(f"there is no tag {quote(str(tag))} in {self.place}.{fix}")
        for each in found:
            self._remove_tag(each)
        return [each.run for each in found]

    def lacks_store(self) -> bool:
        """Whether it was given a shared store to which no run has written."""
        return False

    def prepare(self, options: Options, path: Path | None = None) -> RunRequest:
        """Checks what the user asked for, and adds the settings of a resumed run. It writes nothing."""
        named, earlier = path or self._path, None
        if options.resume == LATEST:
            earlier = self._last_run_of(loading.locate(named))
            earlier = None if earlier and self._is_finished_and_tagged(earlier) else earlier
        elif options.resume is not None:
            self._require_own(earlier := self.summary(options.resume), "resume")
            if self._is_finished_and_tagged(earlier):
                raise UserError(
                    f"{earlier.run} has succeeded and has a tag, and a resume could replace its outputs. "
                    "Start a new run, or remove the tag."
                )
        # The run knows its file, so the user need not name it.
        file = loading.locate(named / earlier.file if earlier and os.path.isdir(named) else named)
        if earlier:
            self._check_resume(earlier, file)
        return RunRequest(file, options, earlier)

    def _is_finished_and_tagged(self, run: Summary) -> bool:
        """On a cluster that does not matter, since a resume makes a new run."""
        is_at_risk = run.state == "succeeded" and not self.on_cluster
        return is_at_risk and any(tag.run == run.run for tag in self._tags_beside(run))

    def prepare_resume(self, name: str) -> RunRequest:
        self._require_own(summary := self.summary(name), "resume")
        require_ended(summary)
        name = summary.run
        # The engine lists the runs of all files in the folder, so this may be another file's run.
        own_file = file if os.path.isfile(file := self.folder / summary.file) else None
        request = self.prepare(Options(resume=name), own_file)
        # Nobody named the file, so tasks of the same names are not enough to show that it is the right one.
        if not own_file and naming.slug(request.workflow.name) != naming.slug(summary.workflow):
            raise UserError(
                f"{name} is a run of {quote(summary.workflow)}, and {request.file} is another workflow."
            )
        return request

    def resume_as_submitted(self, name: str) -> str:
        """On a cluster this uses the code that the run was shipped with, so it needs no folder."""
        return self.submit(self.prepare_resume(name), RunObserver())

    def find(self, run: str | None, task: str | None, purpose: Purpose = "read") -> tuple[str, str | None]:
        """Resolves the RUN and TASK arguments. A single argument may be a task of the default run."""
        if run is None:
            return self.default_run(purpose), task
        try:
            found = self.summary(run).run
        except UnknownRun:
            if task is None and self._looks_like_task(run, exactly=False):
                return self.default_run(purpose), run
            raise
        if found != run and task is None and self._looks_like_task(run, exactly=True):
            raise UserError(
                f"{quote(run)} is both a tag and a task. For the tagged run, write {found}. "
                "For the task, write a run's name before it."
            )
        return found, task

    def _looks_like_task(self, word: str, *, exactly: bool) -> bool:
        with contextlib.suppress(UserError):
            tasks = self.read(self.default_run("read"), partial=True).states.tasks
            task = ranks.split(word)[0].partition("[")[0]
            return task in tasks or bool(not exactly and closest(task, list(tasks)))
        return False

    def cancel(self, name: str, *, interrupt: bool = False) -> None:
        """With `interrupt`, local tasks that are already stopping are killed, as by a second Ctrl-C."""
        _require_running(summary := self.summary(name))
        self._require_own(summary, "cancel")
        self._send_cancel(summary.run, interrupt)

    def approve(self, name: str, task: str | None, *, decline: bool = False) -> approvals.Waiting:
        """Answers for the named task or instance, or else for the only task that is waiting."""
        run = self.read(name, partial=True)
        _require_running(run.summary)
        self._require_own(run.summary, "decline a task of" if decline else "approve")
        chosen = approvals.waiting(run.states, task)
        self._send_answer(run.summary.run, chosen.name, not decline)
        return chosen

    def copy_outputs(self, run: RunDetails, task: str | None, to: Path, observer: RunObserver) -> None:
        from trimtab.workflow.local import outputs

        outputs.copy(StateFolder(self.folder), run.summary, run.states.named(task), to, observer.notice)

    def completed(self, summary: Summary) -> Summary:
        """Reads the run if its summary lacks the types of its results, or the paths into them."""
        texts = summary.results or {}
        if summary.is_complete or not (texts or summary.more_results):
            return summary
        states = self.read(summary.run, partial=True).states
        # A map that the summary holds as one text gives way to the paths into it.
        paths = dict(states.results())
        maps = {name for name in texts.keys() - paths if any(p.startswith(f"{name}.") for p in paths)}
        texts = {name: text for name, text in texts.items() if name not in maps} | states.brief_results()
        return msgspec.structs.replace(summary, results=texts, non_strings=states.non_strings(texts))

    def typed_results(self, summary: Summary) -> Results:
        """The summary's results, as the JSON that their tasks wrote."""
        summary = self.completed(summary)
        texts = summary.results or {}
        results = {name: Raw(msgspec.json.encode(text)) for name, text in texts.items()}
        for name in summary.non_strings or ():
            with contextlib.suppress(KeyError, msgspec.DecodeError):
                results[name] = msgspec.json.decode(texts[name], type=Raw)
        return results


class TagTaken(UserError):
    """Each caller adds how its user can move the tag."""


class UnknownRun(UserError):
    @classmethod
    def among(cls, name: str, known: list[str], place: str, flags: str = "", more: str = "") -> "UnknownRun":
        fix = suggest(name, known, f'See "trimtab runs{flags}". {more}'.rstrip())
        return cls(f"there is no run {quote(name)} in {place}.{fix}")


def require_ended(summary: Summary) -> None:
    if summary.state == "running":
        raise UserError(f"{summary.run} is still running. Cancel it first, or wait.")


def _require_running(summary: Summary) -> None:
    if summary.state != "running":
        raise UserError(f"{summary.run} is not running: it ended as {summary.state}.")
