"""Keeps an attempt's checkpoint, and decides whether the next attempt may resume from it."""

import contextlib
import json
import os
from collections.abc import Callable

import msgspec

from trimtab.workflow.runner import checkpoint_migration, named_settings
from trimtab.workflow.runner.cache import dependencies, variables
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
    # The settings files that the task's scripts named.
    settings: list[str] | None = None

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
        self._migrate()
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
        names, context = self._context.old_checkpoints, self._context
        # A pod that was lost spends no attempt.
        if not names or not (self._part.attempt > 1 or context.machine.is_pod):
            return
        name = checkpoint_migration.old_name(self._key, self._named_settings(), self._workspace.scanner)
        if name != self._key.checkpoint and name in names and os.path.isdir(f"{context.checkpoints}/{name}"):
            if self.exists():
                # It was made with other settings, or else it would have taken the old one's place.
                self._move_aside()
            os.rename(f"{context.checkpoints}/{name}", self.folder)

    def _named_settings(self) -> set[str]:
        given = variables.given_to(self._part, dict.fromkeys(values.PER_ATTEMPT[1:], ""))
        known = {**self._context.environment, **given}
        return named_settings.find(self._context.root, self._part.task.scripts, known, self._state.unread)

    def _switched_settings(self, metadata: CheckpointMetadata) -> list[str]:
        """The files that the task has begun or ceased to name. One that it makes may be missing as yet."""
        if metadata.settings is None:
            return []
        changed = self._named_settings().symmetric_difference(metadata.settings)
        return sorted(path for path in changed if os.path.exists(self._workspace.full_path(path)))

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
        other = [*parts, *(text for change in changes for text in change.describe())]
        if other and (switched := self._switched_settings(metadata)):
            return self.set_aside(f"its use of {listed(switched)} changed since its checkpoint was saved")
        self._programs = metadata.programs
        self._inherited = [Dependency.parse(label) for label in metadata.reads.digests]
        other += ["its image"] if metadata.image and not self._context.image_matches(metadata.image) else []
        if why := f"{listed(other)} changed since its checkpoint was saved" if other else metadata.mixed:
            self._resume_uncached(why)
        return None

    def _resume_uncached(self, why: str) -> None:
        self.mixed = why
        self._notify(f"{why}. It goes on from the checkpoint, and the result will not be cached")

    def set_aside(self, why: str) -> None:
        where = f". The checkpoint is kept in {os.path.relpath(self._move_aside())}"
        self._notify(f"{why}, so it starts afresh{'' if self._context.machine.is_pod else where}")

    def _move_aside(self) -> str:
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
        return target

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
        settings = sorted(self._named_settings())
        metadata = CheckpointMetadata(self._key.summary(), reads, programs, image, mixed, settings)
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
