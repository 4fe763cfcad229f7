"""A task's outputs while its scripts run: where each one lies, and which of its files the task wrote."""

import os
import stat
from collections.abc import Iterator

from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.checkpoint import Checkpoint
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.output_cleaner import free_name
from trimtab.workflow.store.provenance import Unfinished
from trimtab.workflow.store.tree import join
from trimtab.workflow.store.workspace import Workspace


class Outputs:
    def __init__(self, state: CurrentState, workspace: Workspace, checkpoint: Checkpoint) -> None:
        self._state, self._workspace, self._checkpoint = state, workspace, checkpoint
        # Each output's full path, which is elsewhere if the output is the user's link.
        self.places = {o.path: os.path.abspath(workspace.full_path(o.path)) for o in state.part.outputs}
        self._links = {p: os.readlink(state.full(p)) for p, at in self.places.items() if at != state.full(p)}

    def full_paths(self) -> list[str]:
        """Every full path by which the task may reach its outputs."""
        logical = [self._state.full(path) for path in self.places]
        return [*logical, *self.places.values(), *map(os.path.realpath, logical)]

    def clear(self) -> None:
        for path, place in self.places.items():
            if path not in self._checkpoint.outputs:
                self._workspace.clear(path)
            os.makedirs(os.path.dirname(place), exist_ok=True)

    def note_links(self, trace: Trace) -> None:
        inside = self._state.full("")
        made = [p for p, how in trace.uses.items() if how & events.MAKE_LINK and p.startswith(inside)]
        for full in filter(os.path.islink, {*made, *(inside + path for path in self.places)}):
            if self._links.get(path := full.removeprefix(inside)) != os.readlink(full):
                self._workspace.provenance.note_link(path, os.readlink(full))

    def restore_links(self) -> None:
        """A script that starts with `rm -rf models` removes the user's link, and writes a real folder."""
        for path, target in self._links.items():
            if not os.path.islink(full := self._state.full(path)):
                if os.path.lexists(full):
                    disk.merge(full, self.places[path])
                os.symlink(target, full)
                self._workspace.provenance.trust_link(path, full)

    def _files(self, path: str, trace: Trace) -> Iterator[tuple[str, os.stat_result, bool]]:
        """Yields the output's files, each with whether this attempt or one that it resumed wrote it."""
        place, users = self.places[path], self._checkpoint.users_files.get(path, ())
        for below, status in disk.files_in(place):
            if path in self._checkpoint.outputs and status.st_ctime_ns <= trace.began:
                yield below, status, below not in users
            else:
                by_own_path = trace.wrote(join(self._state.full(path), below))
                yield below, status, by_own_path or trace.wrote_by_any_name(join(place, below))

    def foreign_files(self, trace: Trace) -> dict[str, list[str]]:
        """By output, the files that something other than the task put there."""
        found: dict[str, list[str]] = {}
        for path in self.places:
            for below, status, own in self._files(path, trace):
                if not own and stat.S_ISREG(status.st_mode):
                    found.setdefault(path, []).append(below)
        return found

    def mark_unfinished(self, trace: Trace, only_checkpoints: bool = False) -> None:
        """Notes which files the task wrote. Any other file in its outputs is the user's."""
        for path in self.places:
            saved_outputs = self._checkpoint.saved_outputs if path in self._checkpoint.outputs else None
            if saved_outputs or not only_checkpoints:
                files = {name: disk.signature(found) for name, found, own in self._files(path, trace) if own}
                mark = Unfinished(self._state.part.run, files if trace.uses else None, saved_outputs)
                self._workspace.provenance.note(path, mark)

    def set_aside(self) -> Iterator[tuple[str, str]]:
        """Moves the outputs out of a folder that is about to be deleted, and yields where each one went."""
        for path, place in self.places.items():
            if disk.has_content(place):
                target = free_name(self._checkpoint.unfinished, path)
                disk.move(place, target)
                yield path, target
