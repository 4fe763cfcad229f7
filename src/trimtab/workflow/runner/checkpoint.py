"""Keeps an attempt's checkpoint, and decides whether the next attempt may resume from it."""

import contextlib
import json
import os
from collections.abc import Callable

import msgspec

from trimtab.workflow.runner import checkpoint_migration
from trimtab.workflow.runner.cache import dependencies
from trimtab.workflow.runner.cache.dependencies import Dependency
from trimtab.workflow.runner.cache.key import Key, listed
from trimtab.workflow.runner.cache.record import UsageRecord
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.context import RunContext
from trimtab.workflow.runner.observe import events
from trimtab.workflow.spec import paths, values
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.output_cleaner import UNFINISHED, free_name
from trimtab.workflow.store.provenance import Unfinished
from trimtab.workflow.store.tree import join
from trimtab.workflow.store.workspace import Workspace


class CheckpointMetadata(msgspec.Struct):
    """What the attempts that made a checkpoint had used."""

    key: dict[str, str]
    reads: UsageRecord
    # The files that were run as programs. They count as code, whatever their names.
    programs: list[str] = []
    image: str | None = None
    # Why a result that resumes from this checkpoint may not be cached.
    mixed: str | None = None

    def is_data(self, dep: Dependency) -> bool:
        # With no trace, a new file beside the workflow is more likely a module or a note than data.
        is_top = bool(self.reads.unobserved) and dep[:2] == (dependencies.LIST, "")
        return dep.is_data and not is_top and dep.subject not in self.programs


def ledger_name(instance: str) -> str:
    """The name in the `keys` ledger that holds the run and the name of the instance's last checkpoint."""
    return f"{instance} checkpoint"


class Checkpoint:
    def __init__(
        self,
        key: Key,
        state: CurrentState,
        context: RunContext,
        workspace: Workspace,
        notify: Callable[[str], None],
    ) -> None:
        self._key, self._state, self._workspace, self._notify = key, state, workspace, notify
        self._context = context
        self._part = part = state.part
        self.folder = f"{context.checkpoints}/{key.checkpoint}"
        # Beside the folder are its metadata, and the outputs under `checkpoint` between two attempts.
        self.metadata_file, self.saved_outputs = f"{self.folder}.json", f"{self.folder}.outputs"
        self.outputs = [paths.locate_output(file, part.values).path for file in part.task.checkpoint]
        # Where a checkpoint or an output is moved when the next attempt cannot use it.
        self.unfinished = f"{os.path.dirname(context.checkpoints)}/{UNFINISHED}"
        # To rename an unused folder for the next task is much quicker than to remove it and make another.
        self._spare = f"{context.scratch}/unused-checkpoint"
        self._ledger_name = ledger_name(part.name)
        self._inherited: list[Dependency] = []
        self._programs: list[str] = []
        # By output, the files in it that no attempt wrote.
        self.users_files: dict[str, set[str]] = {}
        # Why the result may not be cached: it mixes the work of different code or settings.
        self.mixed: str | None = None

    def begin(self) -> None:
        """Restores the checkpoint if the task may resume from it. Otherwise clears its outputs."""
        self._migrate()
        self._explain_empty_start()
        for path in self.outputs:
            if mark := self._mark_in_place(path):
                full = self._workspace.full_path(path)
                files = (below for below, _ in disk.files_in(full))
                self.users_files[path] = {name for name in files if not mark.wrote(name, join(full, name))}
            else:
                self._workspace.clear(path)
                if os.path.lexists(saved := f"{self.saved_outputs}/{path}"):
                    disk.merge(saved, self._workspace.full_path(path))
                    self._mark_as_own(path)
        if self.exists():
            self._check()
        for path in self.outputs:
            self._mark_as_own(path)
        if not os.path.isdir(self.folder):
            try:
                os.rename(self._spare, self.folder)
            except OSError:
                os.makedirs(self.folder, exist_ok=True)

    def _migrate(self) -> None:
        names, part = self._context.old_checkpoints, self._part
        # A pod that was lost spends no attempt.
        has_run = part.attempt > 1 or self._context.machine.is_pod
        if not (names and has_run) or os.path.exists(self.folder):
            return
        if name := checkpoint_migration.old_name(names, self._key, part, self._workspace.scanner):
            # An earlier attempt may have taken it already.
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{self._context.checkpoints}/{name}", self.folder)

    def _mark_as_own(self, path: str) -> None:
        """Marks the output now, so that a resume finds it even if trimtab is killed."""
        self._workspace.provenance.note(path, Unfinished(self._part.run, None, self.saved_outputs))

    def _mark_in_place(self, path: str) -> Unfinished | None:
        """The output's mark, if the output is still where this checkpoint's last attempt left it."""
        mark = self._workspace.provenance.unfinished(path)
        was_moved = os.path.lexists(f"{self.saved_outputs}/{path}")
        return mark if mark and mark.checkpoint == self.saved_outputs and not was_moved else None

    def places(self) -> dict[str, str]:
        """Maps where each part of the checkpoint is kept between attempts to where the task writes it."""
        outputs = {f"{self.saved_outputs}/{path}": self._workspace.full_path(path) for path in self.outputs}
        return {self.folder: self.folder} | outputs

    def exists(self) -> bool:
        return any(map(disk.has_content, self.places().values()))

    def _explain_empty_start(self) -> None:
        match self._context.keys.items.get(self._ledger_name):
            case [str(run), str(key)] if run == self._part.run and key != self._key.checkpoint:
                self._notify(
                    "its values or inputs changed since its checkpoint was saved, so it starts afresh"
                )
            case [str(run), str(key)] if run != self._part.run and key == self._key.checkpoint:
                if advice := self._context.how_to_resume(run, key):
                    self._notify(
                        f"it starts afresh, though {run} left a checkpoint. To go on from that: {advice}"
                    )

    def _check(self) -> None:
        try:
            with open(self.metadata_file, "rb") as file:
                metadata = msgspec.convert(json.load(file), CheckpointMetadata)
        except (OSError, ValueError, RecursionError, msgspec.ValidationError):
            return self._resume_uncached("nothing says what its checkpoint was made from")
        found = metadata.reads.changes(self._state, self._key.checkpoint_secret)
        changes = [change for change in found if change.dep != dependencies.ATTEMPT]
        parts = [label for label in self._key.differences(metadata.key) if label != f"${values.ATTEMPT}"]
        data = [text for change in changes if metadata.is_data(change.dep) for text in change.describe()]
        if data := data + [label for label in parts if label.startswith("volume ")]:
            return self.set_aside(f"{listed(data)} changed since its checkpoint was saved")
        self._programs = metadata.programs
        self._inherited = [Dependency.parse(label) for label in metadata.reads.digests]
        other = [*parts, *(text for change in changes for text in change.describe())]
        other += ["its image"] if metadata.image and not self._context.image_matches(metadata.image) else []
        if why := f"{listed(other)} changed since its checkpoint was saved" if other else metadata.mixed:
            self._resume_uncached(why)
        return None

    def _resume_uncached(self, why: str) -> None:
        self.mixed = why
        self._notify(f"{why}. It goes on from the checkpoint, and the result will not be cached")

    def set_aside(self, why: str) -> None:
        target = free_name(self.unfinished, self._key.checkpoint)
        disk.move(self.folder, target) if os.path.exists(self.folder) else os.makedirs(target)
        if self._context.is_sandbox:
            self.keep_outputs()
        for path in self.outputs:
            if mark := self._workspace.provenance.unfinished(path):
                self._workspace.provenance.note(path, msgspec.structs.replace(mark, checkpoint=target))
            self._workspace.clear(path)
            if os.path.lexists(f"{self.saved_outputs}/{path}"):
                disk.merge(f"{self.saved_outputs}/{path}", free_name(target, path))
        disk.remove(self.metadata_file)
        where = f". The checkpoint is kept in {os.path.relpath(target)}"
        self._notify(f"{why}, so it starts afresh{'' if self._context.machine.is_pod else where}")

    def complete(self, usage: Usage) -> None:
        """Adds what earlier attempts read, because this attempt resumed from their work."""
        known = {Dependency.parse(label)[:2] for label in usage.values} if self._inherited else set()
        for dep in self._inherited:
            if dep != dependencies.ATTEMPT and (dep[:2] not in known or dep.kind != dependencies.LIST):
                usage.add(dep)

    def write_metadata(self, usage: Usage, unobserved: str | None) -> None:
        self.complete(usage)
        reads = UsageRecord.of(usage.values, self._state, self._key.checkpoint_secret, unobserved)
        why = usage.why_uncached()
        ran = (usage.name_of(path) for path, how in usage.programs.items() if how & events.RUN)
        programs = sorted({*self._programs, *filter(None, ran)})
        mixed = self.mixed or (why and f"when its checkpoint was saved, {why}")
        image = self._context.image(wait=False)
        metadata = CheckpointMetadata(self._key.summary(), reads, programs, image, mixed)
        disk.write_whole(self.metadata_file, [json.dumps(metadata, default=msgspec.structs.asdict).encode()])
        self._context.keys.set(self._ledger_name, [self._part.run, self._key.checkpoint])

    def keep_outputs(self) -> None:
        """Moves the outputs under `checkpoint` out of a folder that is about to be deleted."""
        for path in self.outputs:
            if os.path.lexists(full := self._workspace.full_path(path)):
                disk.merge(full, f"{self.saved_outputs}/{path}")

    def remove(self, *, is_unused: bool) -> None:
        with contextlib.suppress(OSError):
            if is_unused and not os.listdir(self.folder):
                os.rename(self.folder, self._spare)
        disk.remove(self.folder)
        disk.remove(self.metadata_file)
        self._context.keys.set(self._ledger_name, None)
