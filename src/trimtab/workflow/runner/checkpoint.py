"""What an attempt leaves for the next one, and whether the next one may go on from it."""

import json
import os
from collections.abc import Callable

import msgspec

from trimtab.workflow.runner.cache import facts
from trimtab.workflow.runner.cache.facts import Fact
from trimtab.workflow.runner.cache.key import Key, listed
from trimtab.workflow.runner.cache.record import Reads
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.observe import events
from trimtab.workflow.spec import paths, values
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.output_cleaner import UNFINISHED, free_name
from trimtab.workflow.store.provenance import Unfinished
from trimtab.workflow.store.tree import join
from trimtab.workflow.store.workspace import Workspace

_ATTEMPT = Fact(facts.VARIABLE, values.ATTEMPT)


class Note(msgspec.Struct):
    """What the attempts that made a checkpoint had used."""

    key: dict[str, str]
    reads: Reads
    # The files that they ran, which are code whatever their names.
    programs: list[str] = []
    image: str | None = None
    # Why no result that comes from it may be cached.
    mixed: str | None = None

    def is_data(self, fact: Fact) -> bool:
        # With no trace, a new file beside the workflow is more likely a module or a note than data.
        is_top = bool(self.reads.unobserved) and fact[:2] == (facts.LIST, "")
        return fact.is_data and not is_top and fact.subject not in self.programs


def pointer_of(instance: str) -> str:
    """Under this name the ledger of keys holds the run and the name of the instance's last checkpoint."""
    return f"{instance} checkpoint"


class Checkpoint:
    def __init__(self, key: Key, state: State, work: Workspace, notify: Callable[[str], None]) -> None:
        self._key, self._state, self._work, self._notify = key, state, work, notify
        self._part, self._site = part, site = state.part, state.site
        self.folder = f"{site.checkpoints}/{key.checkpoint}"
        # Beside the folder: the note, and the outputs under `checkpoint` while they are not in their place.
        self.note, self.waiting = f"{self.folder}.json", f"{self.folder}.outputs"
        self.outputs = [paths.locate_output(file, part.values).path for file in part.task.checkpoint]
        self._pointer = pointer_of(part.name)
        self._inherited: list[Fact] = []
        self._programs: list[str] = []
        # By output, the files in it that no attempt wrote.
        self.users_files: dict[str, set[str]] = {}
        self.mixed: str | None = None

    def begin(self) -> None:
        """Puts back what may be gone on from, and clears the outputs under `checkpoint` otherwise."""
        self._mention_others()
        for path in self.outputs:
            if mark := self._mark_in_place(path):
                full = self._work.full_path(path)
                files = (below for below, _ in disk.files_in(full))
                self.users_files[path] = {
                    below for below in files if not mark.wrote(below, join(full, below))
                }
            else:
                self._work.clear(path)
                if os.path.lexists(f"{self.waiting}/{path}"):
                    disk.merge(f"{self.waiting}/{path}", self._work.full_path(path))
                    self._mark_as_own(path)
        if self.exists():
            self._check()
        for path in self.outputs:
            self._mark_as_own(path)
        os.makedirs(self.folder, exist_ok=True)

    def _mark_as_own(self, path: str) -> None:
        """So that a resume finds it even if trimtab is killed."""
        self._work.provenance.note(path, Unfinished(self._part.run, None, self.waiting))

    def _mark_in_place(self, path: str) -> Unfinished | None:
        """The note on an output that is still as this checkpoint's last attempt left it."""
        mark = self._work.provenance.unfinished(path)
        return (
            mark
            if mark and mark.checkpoint == self.waiting and not os.path.lexists(f"{self.waiting}/{path}")
            else None
        )

    def places(self) -> dict[str, str]:
        """Where each part of it is while the task runs, by where it is kept afterwards."""
        return {self.folder: self.folder} | {
            f"{self.waiting}/{p}": self._work.full_path(p) for p in self.outputs
        }

    def exists(self) -> bool:
        return any(map(disk.has_content, self.places().values()))

    def _mention_others(self) -> None:
        match self._site.keys.items.get(self._pointer):
            case [str(run), str(key)] if run == self._part.run and key != self._key.checkpoint:
                self._notify(
                    "its values or inputs changed since its checkpoint was saved, so it starts afresh"
                )
            case [str(run), str(key)] if run != self._part.run and key == self._key.checkpoint:
                if advice := self._site.how_to_resume(run, key):
                    self._notify(
                        f"it starts afresh, though {run} left a checkpoint. To go on from that: {advice}"
                    )

    def _check(self) -> None:
        try:
            with open(self.note, "rb") as file:
                note = msgspec.convert(json.load(file), Note)
        except (OSError, ValueError, RecursionError, msgspec.ValidationError):
            return self._go_on("nothing says what its checkpoint was made from")
        changes = [
            c for c in note.reads.changes(self._state, self._key.checkpoint_secret) if c.fact != _ATTEMPT
        ]
        parts = [label for label in self._key.differences(note.key) if label != f"${values.ATTEMPT}"]
        data = [text for change in changes if note.is_data(change.fact) for text in change.describe()]
        if data := data + [label for label in parts if label.startswith("volume ")]:
            return self._set_aside(f"{listed(data)} changed since its checkpoint was saved")
        self._programs = note.programs
        self._inherited = [Fact.parse(label) for label in note.reads.digests]
        other = [*parts, *(text for change in changes for text in change.describe())]
        other += ["its image"] if note.image and not self._site.image_matches(note.image) else []
        if other or note.mixed:
            self._go_on(
                f"{listed(other)} changed since its checkpoint was saved" if other else note.mixed or ""
            )
        return None

    def _go_on(self, why: str) -> None:
        self.mixed = why
        self._notify(f"{why}. It goes on from the checkpoint, and the result will not be cached")

    def _set_aside(self, why: str) -> None:
        kept = free_name(f"{os.path.dirname(self._site.checkpoints)}/{UNFINISHED}", self._key.checkpoint)
        disk.move(self.folder, kept) if os.path.exists(self.folder) else os.makedirs(kept)
        if self._site.is_fresh:
            self.keep_outputs()
        for path in self.outputs:
            if mark := self._work.provenance.unfinished(path):
                self._work.provenance.note(path, msgspec.structs.replace(mark, checkpoint=kept))
            self._work.clear(path)
            if os.path.lexists(f"{self.waiting}/{path}"):
                disk.merge(f"{self.waiting}/{path}", free_name(kept, path))
        disk.remove(self.note)
        where = "" if self._site.machine.is_pod else f". The checkpoint is kept in {os.path.relpath(kept)}"
        self._notify(f"{why}, so it starts afresh{where}")

    def complete(self, usage: Usage) -> None:
        """The earlier attempts' reads are this one's too, since it went on from their work."""
        known = {Fact.parse(label)[:2] for label in usage.values} if self._inherited else set()
        for fact in self._inherited:
            if fact != _ATTEMPT and (fact[:2] not in known or fact.kind != facts.LIST):
                usage.add(fact)

    def write_note(self, usage: Usage, unobserved: str | None) -> None:
        self.complete(usage)
        reads = Reads.of(usage.values, self._state, self._key.checkpoint_secret, unobserved)
        obstacle = usage.obstacle()
        ran = (usage.name_of(path) for path, how in usage.programs.items() if how & events.RUN)
        programs = sorted({*self._programs, *filter(None, ran)})
        mixed = self.mixed or (obstacle and f"when its checkpoint was saved, {obstacle}")
        note = Note(self._key.summary(), reads, programs, self._site.image(wait=False), mixed)
        disk.write_whole(self.note, [json.dumps(note, default=msgspec.structs.asdict).encode()])
        self._site.keys.set(self._pointer, [self._part.run, self._key.checkpoint])

    def keep_outputs(self) -> None:
        """For a folder that is about to go."""
        for path in self.outputs:
            if os.path.lexists(full := self._work.full_path(path)):
                disk.merge(full, f"{self.waiting}/{path}")

    def remove(self) -> None:
        disk.remove(self.folder)
        disk.remove(self.note)
        self._site.keys.set(self._pointer, None)
