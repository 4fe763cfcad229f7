"""Writes a plan's children and edits in order, and holds back those that another writer keeps undoing."""

import logging
from collections.abc import Sequence

from trimtab.operator.api.desired import Condition, Edit, Event
from trimtab.operator.api.failures import title
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.objects import ownership
from trimtab.operator.reconcile.children import scaling
from trimtab.operator.reconcile.children.successors import in_turn
from trimtab.operator.reconcile.children.target import ChildTarget
from trimtab.operator.reconcile.client_protocol import ClientProtocol
from trimtab.operator.reconcile.commit import Commit
from trimtab.operator.reconcile.conflicts import WriteHistory, describe_other_writer

log = logging.getLogger("trimtab")

_NAMED = 3


class ChildWriter:
    def __init__(self, view: ParentView, client: ClientProtocol, history: WriteHistory) -> None:
        self.conditions: list[Condition] = []
        self.events: list[Event] = []
        self.wake_in: float | None = None
        self.contested = False
        self._view = view
        self._client = client
        self._history = history

    async def run(self, commit: Commit, targets: Sequence[ChildTarget], *, was_contested: bool) -> None:
        for target in in_turn(targets):
            if target.action:
                await self._write(commit, target)
            elif target.protect:
                await commit.write(target)
        if scaled := [target for target in targets if target.scaled_by]:
            notes = [f"{self._title(t)} keeps the replicas that {t.scaled_by} set" for t in scaled]
            self.report("Scaled", "ScaledByOther", notes, warning=False)
        if was_contested or self.contested:
            self._report_conflicts(targets)

    async def _write(self, commit: Commit, target: ChildTarget) -> None:
        view, history = self._view, self._history
        parent, manager = view.entry.uid, view.reconciler.operator
        if isinstance(target.options, Edit):
            manager = ownership.edit_manager(manager, view.reference)
        if not view.leaving and (last := history.due(parent, target, manager)):
            self.contested = True
            if not last.other_writer or last.looked_up_at != last.at:  # Once for each of our writes.
                # The cache has no managedFields but ours.
                live = await self._client.get(target.kind, target.key[1], target.key[0])
                other_writer = describe_other_writer(target.manifest, live, manager)
                if other_writer != last.other_writer:
                    log.warning("Writing %s less often, because %s", self._title(target), other_writer)
                last.other_writer, last.looked_up_at = other_writer, last.at
            if (pause := last.pause()) > 0:
                target.action, target.waiting = None, f"is not written for now, because {last.other_writer}"
                self._wake_in(pause)
        undoes = (
            target.action == "edit" and target.live and scaling.undoes_scaling(target.manifest, target.live)
        )
        await commit.write(target)
        if target.action and (result := view.cache.stores[target.kind].get(target.key)):
            history.note(parent, target, result, manager)
            if undoes and target.live and target.live.scaled:
                scaler = target.live.scaled.by
                message = f"The edit of {self._title(target)} replaced the replicas that {scaler} set."
                self.events.append(Event("ScaleReplaced", message, warning=True))

    def _report_conflicts(self, targets: Sequence[ChildTarget]) -> None:
        """Reports a conflict even while our value is in place, since the other writer may only be pausing."""
        notes = []
        for target in targets:
            if (last := self._history.get(self._view.entry.uid, target)) and last.other_writer:
                notes.append(f"{self._title(target)}: {last.other_writer}")
                self._wake_in(last.seconds_left())
        self.contested = bool(notes)
        if notes:
            self.report("Conflict", "Conflict", notes, warning=True)

    def report(self, condition: str, reason: str, notes: list[str], *, warning: bool) -> None:
        message = "; ".join(notes[:_NAMED]) + ("; and more" if len(notes) > _NAMED else "")
        self.conditions.append(Condition(condition, True, reason, message))
        self.events.append(Event(reason, message, warning=warning))

    def _wake_in(self, seconds: float) -> None:
        self.wake_in = seconds if self.wake_in is None else min(self.wake_in, seconds)

    def _title(self, target: ChildTarget) -> str:
        return title(target.kind, target.key, self._view.entry.key[0])
