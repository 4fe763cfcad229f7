"""A run together with what it started from, as the commands that look back at it need it."""

import contextlib
import hashlib
import io
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from msgspec import Struct, structs

from trimtab.errors import UserError
from trimtab.workflow.core import naming
from trimtab.workflow.core.records import Record, Summary
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.core.scope import Scope
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.core.task_instances import Group
from trimtab.workflow.lineage import origin
from trimtab.workflow.lineage.origin import DataFile, RunOrigin
from trimtab.workflow.lineage.screening import MASK, could_be_masked_as
from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.spec import loading, values
from trimtab.workflow.spec.model import WorkflowFile
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import Damaged, Tree, TreeEntry
from trimtab.yaml_nodes import YamlFile


class Content(Struct, frozen=True):
    digest: str
    size: int


class RecordedRun:
    def __init__(self, summary: Summary, states: TaskStates, store: Callable[[], Store]) -> None:
        self.summary, self.states, self._store = summary, states, store
        self.name, self.on_cluster = summary.run, False
        # What its tasks saw as $TRIMTAB_RUN and $TRIMTAB_SCHEDULED_TIME.
        self.first_name, self.scheduled_time = summary.run, naming.timestamp(summary.started)
        self.origin: RunOrigin | None = None
        self.why_unrecorded = "it has no record of what it started from"
        self.files: Tree = {}
        # Contents that are not in a store, by digest.
        self.blobs: dict[str, bytes] = {}

    @cached_property
    def store(self) -> Store:
        return self._store()

    def load(self) -> "RecordedRun":
        """Reads the record that the summary names. If there is none, `origin` stays None."""
        try:
            if self.summary.origin:
                found = origin.load(self.store, self.summary.origin)
                self.files, self.origin = origin.stored_files(self.store, found), found
        except Damaged as error:
            self.why_unrecorded = f"its record is lost: {str(error).rstrip('.')}"
        return self

    def require_origin(self) -> RunOrigin:
        if self.origin is None:
            raise UserError(f"the code of {self.name} is not known, because {self.why_unrecorded}.")
        return self.origin

    def add_file(self, path: str, content: bytes) -> None:
        self.blobs[digest := hashlib.sha256(content).hexdigest()] = content
        self.files.setdefault(path, TreeEntry("file", 0o644, len(content), digest))

    def restore_secrets(self, project: str) -> None:
        """Takes the workflow's files from the project, if they differ from the record only in secrets."""
        for path in self.require_origin().masked:
            with contextlib.suppress(OSError, UserError):
                if path.endswith((".yaml", ".yml", ".json")) and path in self.files:
                    own = Path(project, path).read_bytes()
                    self.blobs |= (
                        {self.files[path].content: own} if could_be_masked_as(own, self.content(path)) else {}
                    )

    @cached_property
    def data(self) -> dict[str, DataFile]:
        return origin.data_files(self.store, self.origin) if self.origin and self.origin.data else {}

    @cached_property
    def contents(self) -> dict[str, Content]:
        """Every recorded file, stored or not."""
        stored = {path: Content(e.content, e.size) for path, e in self.files.items() if e.kind == "file"}
        return stored | {path: Content(file.digest, file.size) for path, file in self.data.items()}

    def chunks(self, digest: str) -> Iterator[bytes]:
        return iter([self.blobs[digest]]) if digest in self.blobs else self.store.read(digest)

    def content(self, path: str) -> bytes:
        if path not in self.files or self.files[path].kind != "file":
            raise UserError(f"{path} is not in the record of {self.name}.")
        try:
            return b"".join(self.chunks(self.files[path].content))
        except Damaged as error:
            raise Damaged(f"cannot read {path} of {self.name}: {error}") from None

    @property
    def params(self) -> dict[str, str]:
        """With secrets hidden."""
        return self.summary.params | (self.origin.params if self.origin else {})

    @property
    def given(self) -> dict[str, str]:
        """The params that did not come from the workflow's file, with secrets hidden."""
        hidden = {name: text for name, text in self.params.items() if MASK in text}
        return {name: hidden.get(name, text) for name, text in self.summary.given.items()}

    @cached_property
    def workflow(self) -> WorkflowFile:
        texts = _Texts(self)
        file = self.require_origin().file
        return loading.parse(texts[file], Path(file), self.given, warn=False, param_files=texts)

    def part(self, record: Record) -> Part:
        """The instance's last attempt, with its values and paths filled in as they were."""
        groups = {
            name: Group(task) for name, task in self.workflow.tasks.items() if name in self.states.tasks
        }
        for name, group in groups.items():
            group.records = self.states.tasks[name]
        if record.task not in groups:
            raise UserError(f"the recorded workflow of {self.name} has no task {record.task}.")
        ordinary = {
            group.state for group in groups.values() if not (group.task.final or group.task.allow_failure)
        }
        outcome = next((state for state in ("cancelled", "failed") if state in ordinary), "succeeded")
        known = {
            values.RUN: self.first_name,
            values.SCHEDULED_TIME: self.scheduled_time,
            values.OUTCOME: outcome,
        }
        last = structs.replace(record, attempts=max(record.attempts - 1, 0))
        try:
            return Scope(record.matrix, self.workflow.values | known, groups).part(groups[record.task], last)
        except (BadValue, KeyError) as error:
            raise UserError(f"the values of {record.name} are not known: {error}.") from None

    def doubts(self) -> list[str]:
        """Sentences on how the record may fall short of what the run's tasks saw."""
        if not (found := self.origin):
            return [f"Only params and results are known of {self.name}, because {self.why_unrecorded}."]
        name, notes = self.name, []
        if not found.ended:
            notes.append(
                f"{name} has not ended, so its record lacks the data and ignored files that it read."
            )
        elif found.read is None and not self.on_cluster:
            notes.append(f"The reads of {name} were not observed, so ignored files may be missing.")
        if edited := found.edited and listed(found.edited):
            notes.append(f"{edited} changed while {name} ran, so tasks may have seen another version.")
        if changed := self._changed_before_resume(found):
            notes.append(f"{name} was resumed after {listed(changed)} changed. Its record is the resume's.")
        if self.first_name != name:
            notes.append(f"{name} resumed {self.first_name}, whose checkpoints may come from other code.")
        return notes

    def _changed_before_resume(self, found: RunOrigin) -> list[str]:
        changed = set()
        for digest in found.earlier:
            with contextlib.suppress(Damaged):
                before = origin.load(self.store, digest)
                files = origin.stored_files(self.store, before)
                used = files if before.read is None else (before.file, *before.read)
                changed |= {p for p in used if p in self.files and self.files[p] != files.get(p)}
                data = origin.data_files(self.store, before)
                changed |= {path for path, file in data.items() if self.data.get(path, file) != file}
                changed |= {
                    f"the param {n}" for n, text in before.params.items() if found.params.get(n) != text
                }
        return sorted(changed)


class _Texts(Mapping[str, str]):
    """A run's YAML files, each read from the store when it is asked for."""

    def __init__(self, run: RecordedRun) -> None:
        self._run = run

    def __getitem__(self, path: str) -> str:
        return YamlFile(path).read(io.BytesIO(self._run.content(path)))

    def __contains__(self, path: object) -> bool:
        return path in self._run.files

    def __iter__(self) -> Iterator[str]:
        return iter(self._run.files)

    def __len__(self) -> int:
        return len(self._run.files)
