"""The stored record of what one execution used, and the check for what has changed since."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from trimtab.workflow.runner.cache import dependencies
from trimtab.workflow.runner.cache.context import CacheContext
from trimtab.workflow.runner.cache.dependencies import MISSING, Dependency
from trimtab.workflow.runner.cache.machine import installation_of
from trimtab.workflow.runner.cache.side_files import SideFiles
from trimtab.workflow.runner.cache.state import CannotTell, CurrentState
from trimtab.workflow.spec.model import Task

# Separates the two values of a dependency that may have either one.
EITHER = "\0|"
_FILE, _PROGRAM = f"{dependencies.FILE} ", f"{dependencies.PROGRAM} "
# A record up to this size travels in the outcome, which a pod reports in about 2 KB.
_INLINE_BYTES = 700


class ChangedDependency(NamedTuple):
    dep: Dependency
    # None if only the task's pod can tell.
    now: str | None

    def describe(self) -> list[str]:
        return self.dep.describe(self.now or "")


class UsageRecord(msgspec.Struct, omit_defaults=True):
    # The digest of each dependency's value, by its label.
    digests: dict[str, str]
    # Where the folder, the user's home and each program's installation were.
    root: str = ""
    home: str = ""
    installations: dict[str, str] = {}
    # Why reads were not observed. The record then covers the whole folder, packages and environment.
    unobserved: str = ""
    # The files that the task left in the folder, outside its outputs.
    side_files: list[str] = []
    # The files in the folder that it looked at and did not read.
    unopened: list[str] = []

    @classmethod
    def of(
        cls, values: Mapping[str, str], state: CurrentState, secret: bytes, unobserved: str | None
    ) -> "UsageRecord":
        """`secret` is not stored, so a reader of the store cannot try values against the digests."""
        digest = _keyed_digest(secret)
        values = _as_in_users_folder(values, state) if state.context.work else values
        digests = {
            label: " ".join(map(digest, value.split(EITHER)))
            if EITHER in (value := values[label])
            else digest(value)
            for label in sorted(values)
        }
        programs = (Dependency.parse(label).subject for label in values if label.startswith(_PROGRAM))
        installations = {name: prefix for name in programs if (prefix := _installation(name, state))}
        home = state.context.environment.get("HOME", "")
        return cls(digests, state.context.project_root, home, installations, unobserved or "")

    def encode(self) -> str:
        # The standard library's JSON, unlike msgspec, keeps names that are not UTF-8.
        fields = {name: value for name, value in msgspec.structs.asdict(self).items() if value}
        return json.dumps({"digests": {}} | fields, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str | bytes) -> "UsageRecord | None":
        try:
            return msgspec.convert(json.loads(text), cls)
        except (ValueError, RecursionError, msgspec.ValidationError):
            return None

    def old_params(self, task: Task) -> Iterator[str]:
        """A warning for each file of defaults that the task read, and whose values the run has changed."""
        for file, names in () if self.unobserved else task.unseen_params.items():
            if not self.digests.keys().isdisjoint(
                f"{kind} {file}" for kind in (dependencies.FILE, dependencies.STAMP)
            ):
                yield (
                    f"warning: it read {file}, which has the default and not this run's value of "
                    f"{', '.join(names)}. If the task uses that, pass it ${{{names[0]}}}"
                )

    def unchecked_side_files(self, known: SideFiles) -> list[str]:
        """The side files that another task reads, and that this record has no digest of."""
        return [p for p in self.side_files if known.is_shared(p) and _FILE + p not in self.digests]

    def identity(self) -> str:
        text = " ".join(map("".join, self.digests.items()))
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()

    def changes(
        self, state: CurrentState, secret: bytes, known: dict[Dependency, str] | None = None
    ) -> Iterator[ChangedDependency]:
        """`known` carries values from the check of one record to the next."""
        known, digest = {} if known is None else known, _keyed_digest(secret)
        relocation = None if state.is_remote else _Relocation.between(self, state)
        for label, allowed in self.digests.items():
            # A fast path for files, which make up nearly all of a large record.
            if label.startswith(_FILE) and (relocation is None or relocation.is_unmoved(label[len(_FILE) :])):
                try:
                    if digest(state.content(label[len(_FILE) :])) == allowed:
                        continue
                except (CannotTell, ValueError, LookupError):
                    pass
            dep = Dependency.parse(label)
            try:
                places = relocation.places(dep) if relocation and dep.kind in dependencies.PATHS else (dep,)
                found = [(p, known.get(p) or known.setdefault(p, state.value(p))) for p in places if p]
            except CannotTell:
                yield ChangedDependency(dep, None)
                continue
            except (ValueError, LookupError):
                # The label is malformed, so the record is damaged.
                yield ChangedDependency(dep, MISSING)
                continue
            # If a path has several possible locations, only those that exist are compared.
            existing = [
                (place, now) for place, now in found if place is places[0] or now != MISSING
            ] or found[:1]
            yield from [ChangedDependency(p, now) for p, now in existing if digest(now) not in allowed][:1]


class _Relocation:
    """Maps the paths in a record from another checkout or environment to the paths here.

    Nothing shows whether the task reached "/a/lib" by that name or as "../lib", so both are checked.
    """

    def __init__(self, record: UsageRecord, state: CurrentState, installations: dict[str, str]) -> None:
        self._record, self._root, self._installations = record, state.context.project_root, installations
        self._home = state.context.environment.get("HOME", "")
        self._prefixes = tuple(installations)

    @classmethod
    def between(cls, record: UsageRecord, state: CurrentState) -> "_Relocation | None":
        now = {old: _installation(name, state) or "/usr" for name, old in record.installations.items()}
        moved = {old: new for old, new in now.items() if old != new}
        same = (record.root, record.home) == (
            state.context.project_root,
            state.context.environment.get("HOME", ""),
        )
        return None if same and not moved else cls(record, state, moved)

    def is_unmoved(self, path: str) -> bool:
        """Whether the path has no other possible location."""
        return not path.startswith("/") and not f"{self._record.root}/{path}".startswith(self._prefixes)

    def places(self, dep: Dependency) -> tuple[Dependency | None, ...]:
        """The dependency that must match, if any, and then those that must match if their paths exist."""
        path, old = dep.subject, self._record
        was = os.path.join(old.root, path)
        for prefix in sorted(self._installations, key=len, reverse=True):
            if f"{was}/".startswith(f"{prefix}/"):
                return dep._replace(subject=self._installations[prefix] + was[len(prefix) :]), dep
        if not path.startswith("/"):
            return (dep,)
        others = {os.path.normpath(os.path.join(self._root, os.path.relpath(path, old.root or "/")))}
        if old.home and self._home and path.startswith(f"{old.home}/"):
            others.add(self._home + path[len(old.home) :])
        return None, dep, *(dep._replace(subject=other) for other in others - {path})


def _as_in_users_folder(values: Mapping[str, str], state: CurrentState) -> dict[str, str]:
    """So runs in the workflow's folder and runs in copies of it share their records."""
    renamed: dict[str, str] = {}
    for label, value in values.items():
        if " /" in label and (dep := Dependency.parse(label)).kind in dependencies.PATHS:
            other = dep._replace(subject=state.recorded_name(dep.subject)).label
            # If the task saw both the original and a copy that differs, the record must never hold.
            is_clash = any(seen.get(other, value) != value for seen in (values, renamed))
            renamed[label if is_clash else other] = value
        else:
            renamed[label] = value
    return renamed


def _installation(program: str, state: CurrentState) -> str | None:
    """The folder that the program is installed in, unless it holds the workflow, as for ~/bin."""
    prefix = installation_of(state.machine.which(program, state.search_path) or "")
    return None if f"{state.context.project_root}/".startswith(f"{prefix}/") else prefix


def _keyed_digest(secret: bytes) -> Callable[[str], str]:
    # A copy is quicker than a new hash with the same key.
    copy = hashlib.blake2s(key=secret, digest_size=12).copy

    def digest(value: str) -> str:
        (hasher := copy()).update(value.encode("utf-8", "surrogatepass"))
        return hasher.hexdigest()

    return digest


def store_for_resume(reads: UsageRecord, context: CacheContext) -> str:
    """Stores what an uncached task read, for `TaskOutcome.reads`. Returns the record or its digest."""
    is_pod, digests = context.machine.is_pod, reads.digests
    counted = {k: digests[k] for k in digests if _counts_for_resume(Dependency.parse(k), reads, context)}
    text = (UsageRecord(counted) if is_pod else msgspec.structs.replace(reads, digests=counted)).encode()
    if len(text) <= _INLINE_BYTES * (2 if is_pod and not context.is_shared else 1):
        return text
    # If the store does not outlast the pod, the record is lost, and a resume runs the task again.
    return context.store.save_bytes(text.encode())


def _counts_for_resume(dep: Dependency, reads: UsageRecord, context: CacheContext) -> bool:
    # A resume often comes from another shell, which is no reason to do finished work again.
    if dep.kind in (dependencies.OTHER_VARIABLES, dependencies.UNSET) or (
        dep.kind == dependencies.VARIABLE and reads.unobserved
    ):
        return False
    if context.machine.is_pod:
        # The client that resumes a cluster run can check only the workflow's folder.
        has_room = context.is_shared or dep.kind == dependencies.FILE
        if not has_room or dep.kind not in dependencies.PATHS or dep.subject.startswith("/"):
            return False
    # The whole folder includes the logs of the task that failed, and what later tasks have written since.
    return not (reads.unobserved and (dep.is_data or dep.kind == dependencies.OUTPUTS))
