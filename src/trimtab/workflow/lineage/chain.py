"""Finds the task that made a file, by the file's content, and the inputs behind it."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct, structs

from trimtab.errors import UserError
from trimtab.workflow.core import naming
from trimtab.workflow.core.records import DONE, Artifact, Record
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.lineage.reads import files_in
from trimtab.workflow.lineage.recorded_run import Content, RecordedRun
from trimtab.workflow.lineage.screening import bare_url
from trimtab.workflow.runner.cache.dependencies import is_code
from trimtab.workflow.runner.cache.record import UsageRecord
from trimtab.workflow.runner.failures import printable
from trimtab.workflow.spec import paths
from trimtab.workflow.store.tree import Damaged, Tree, join

# More files than this from one folder are given as one input.
_MOST_FROM_FOLDER = 20


class StepInput(Struct, kw_only=True):
    # A path, or a result as `${task.result}`.
    path: str
    digest: str | None = None
    size: int | None = None
    files: int = 1
    url: str | None = None
    # For a volume, its version. That is empty if it has none.
    volume: str | None = None
    # The index of the step that made it. None if no task of the run did.
    step: int | None = None


class Step(Struct, kw_only=True):
    """One execution of a task."""

    run: str
    task: str
    started: str | None = None
    user: str | None = None
    commit: str | None = None
    uncommitted: bool = False
    values: dict[str, str] = {}
    inputs: list[StepInput] = []


class Lineage(Struct, kw_only=True):
    run: str
    task: str
    # The path under which that task wrote it.
    output: str
    # The first is that task's.
    steps: list[Step]
    notes: list[str]


class Search:
    """Looks for one file or folder among the outputs of runs."""

    def __init__(self, wanted: Tree, path: str) -> None:
        """`path` is where it lies in the workflow's folder, which settles a tie."""
        self._wanted = {below: entry.content for below, entry in wanted.items() if entry.kind == "file"}
        self._size, self._path = sum(entry.size for entry in wanted.values()), path
        self._searched: set[Artifact] = set()

    def find_in(self, run: RecordedRun) -> tuple[Record, str] | None:
        """Of several tasks that wrote the same, the first made it and the others copied it."""
        found = [
            (record, join(path, below))
            for record in run.states.records()
            for path, artifact in record.outputs.items()
            for below in self._places(run, artifact)
        ]
        # Every empty file is the same, so only its path can tell.
        return next(
            (each for each in found if each[1] == self._path), found[0] if found and self._size else None
        )

    def _places(self, run: RecordedRun, artifact: Artifact) -> list[str]:
        if artifact.mode is not None:
            return [""] * (self._wanted == {"": artifact.digest})
        if artifact.size < self._size or artifact in self._searched or not self._wanted:
            return []
        try:
            files = {p: e.content for p, e in run.store.tree_of(artifact).items() if e.kind == "file"}
        except Damaged:
            return []
        first, digest = next(iter(self._wanted.items()))
        tops = (
            path.removesuffix(first).rstrip("/")
            for path, content in files.items()
            if content == digest and f"/{path}".endswith(f"/{first}" if first else "")
        )
        places = [top for top in tops if not first or _below(files, top) == self._wanted]
        self._searched.update([] if places else [artifact])
        return places


def _below(files: dict[str, str], top: str) -> dict[str, str]:
    prefix = f"{top}/" if top else ""
    return {path[len(prefix) :]: content for path, content in files.items() if path.startswith(prefix)}


class Chain:
    def __init__(self, open_run: Callable[[str], RecordedRun]) -> None:
        self._open_run = open_run
        self._steps: list[Step] = []
        self._numbers: dict[tuple[str, str], int] = {}
        self._pending: collections.deque[tuple[Step, RecordedRun, Record]] = collections.deque()
        self._notes: dict[str, None] = {}
        self._outputs: dict[str, dict[str, Record]] = {}

    def follow(self, run: RecordedRun, record: Record, output: str) -> Lineage:
        self._step(run, record)
        while self._pending:
            self._describe(*self._pending.popleft())
        first, notes = self._steps[0], list(map(printable, self._notes))
        return Lineage(
            run=first.run, task=first.task, output=printable(output), steps=self._steps, notes=notes
        )

    def _step(self, run: RecordedRun, record: Record) -> int:
        """The number of the step in which the task really ran, which for a cache hit is in another run."""
        maker = record.cached_from or run.name
        if (maker, identity := record.key or record.name) not in self._numbers:
            if maker != run.name:
                run, record = self._maker(run, record, maker)
            self._numbers[maker, identity] = len(self._steps)
            self._steps.append(step := Step(run=maker, task=record.name))
            self._pending.append((step, run, record))
        return self._numbers[maker, identity]

    def _maker(self, run: RecordedRun, hit: Record, name: str) -> tuple[RecordedRun, Record]:
        with contextlib.suppress(UserError, StopIteration):
            maker = self._open_run(name)
            return maker, next(record for record in maker.states.records() if record.key == hit.key)
        note = f"{name} is not in this history, so its inputs are those of {run.name}, which reused it."
        self._notes[note] = None
        return run, hit

    def _describe(self, step: Step, run: RecordedRun, record: Record) -> None:
        if run.name == step.run:
            step.started, step.user = (
                naming.timestamp(record.started or run.summary.started),
                run.summary.user,
            )
            if git := run.origin and run.origin.git:
                step.commit, step.uncommitted = git.commit, bool(git.changed)
        self._notes |= dict.fromkeys(run.doubts())
        try:
            if run.origin:
                self._add_inputs(step, run, record)
        except UserError as error:
            self._notes[f"The inputs of {record.name} in {run.name} are not known: {error}"] = None

    def _add_inputs(self, step: Step, run: RecordedRun, record: Record) -> None:
        part, read = run.part(record), _files_read(run, record)
        step.values, step.inputs = part.values, [*self._made(run, part, read), *_sources(run, part, read)]

    def _made(self, run: RecordedRun, part: Part, read: set[str]) -> Iterator[StepInput]:
        """The outputs and results of other tasks."""
        if run.name not in self._outputs:
            self._outputs[run.name] = {path: each for each in run.states.records() for path in each.outputs}
        makers = self._outputs[run.name]
        used = {*part.artifacts, *filter(None, (paths.holder(path, makers) for path in read))}
        for path in sorted(path for path in used if makers[path].name != part.name):
            made, number = makers[path].outputs[path], self._step(run, makers[path])
            yield StepInput(path=printable(path), digest=made.digest, size=made.size, step=number)
        for name in part.values:
            task, dot, _ = name.partition(".")
            for source in run.states.tasks[task].values() if dot and task in part.needs else ():
                if source.state in DONE:
                    yield StepInput(path=f"${{{name}}}", step=self._step(run, source))


def _sources(run: RecordedRun, part: Part, read: set[str]) -> Iterator[StepInput]:
    """The inputs that no task made."""
    known, used = run.contents, read & run.contents.keys()
    for place in part.inputs:
        named = [place.path] if place.path in known else [path for path in known if paths.names(place, path)]
        if place.url:
            used.difference_update(named)
            fetched = list(_grouped(sorted(named), known)) or [StepInput(path=place.path)]
            yield from (structs.replace(each, url=bare_url(place.url)) for each in fetched)
        else:
            used.update(named)
    yield from _grouped(sorted(used), known)
    for path, volume in part.task.volumes.items():
        yield StepInput(path=path, volume=volume.version or "")


def _files_read(run: RecordedRun, record: Record) -> set[str]:
    text: str | bytes = record.reads or ""
    with contextlib.suppress(UserError):
        if record.key and (entry := run.store.look_up(record.key)):
            text = entry.reads
        elif record.reads and not record.reads.startswith("{"):
            text = b"".join(run.store.read(record.reads))
    if not (reads := UsageRecord.decode(text)):
        return set()
    files = files_in(reads)
    # The run's record names a file elsewhere in the repository by a relative path.
    return files | {os.path.relpath(path, reads.root or "/") for path in files if path[:1] == "/"}


def _grouped(names: Iterable[str], known: Mapping[str, Content]) -> Iterator[StepInput]:
    folders: dict[str, list[str]] = {}
    for path in names:
        is_data = "/" in path and not is_code(path)
        top = path.rpartition("/")[0] if path.startswith(("/", "../")) else path.partition("/")[0]
        folders.setdefault(f"{top}/" if is_data else path, []).append(path)
    for folder, files in folders.items():
        if len(files) > _MOST_FROM_FOLDER:
            size = sum(known[path].size for path in files)
            yield StepInput(path=printable(folder), size=size, files=len(files))
            continue
        for path in files:
            yield StepInput(path=printable(path), digest=known[path].digest or None, size=known[path].size)
