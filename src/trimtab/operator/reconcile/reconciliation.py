"""One pass over one parent: decide, plan, commit, and report how it went on the parent itself."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from trimtab.errors import UserError
from trimtab.kube.errors import UnreachableError
from trimtab.kube.objects import Object
from trimtab.operator.api.desired import LEFT_OUT, Condition, Edit, Effect, Event, PermanentError
from trimtab.operator.api.failures import ChildrenError, Failure
from trimtab.operator.api.model import to_wire
from trimtab.operator.api.resource import describe_invalid
from trimtab.operator.cache.parent_view import Family
from trimtab.operator.patches.patching import PATCHED
from trimtab.operator.reconcile import log_buffer, ownership
from trimtab.operator.reconcile.children.pruning import deletion_events, retained_message
from trimtab.operator.reconcile.children.successors import unaffected
from trimtab.operator.reconcile.children.target import Target
from trimtab.operator.reconcile.client_protocol import Server
from trimtab.operator.reconcile.commit import Commit, StaleError
from trimtab.operator.reconcile.conflicts import WriteHistory
from trimtab.operator.reconcile.context import Context
from trimtab.operator.reconcile.invoke import authors_frames, check_status
from trimtab.operator.reconcile.plan import Plan, decide_and_plan
from trimtab.operator.reconcile.status import conditions_after, failure_conditions, next_status, paused_status
from trimtab.operator.reconcile.time_limit import TimeLimit, TimeLimitError
from trimtab.operator.reconcile.writing import Writing

log = logging.getLogger("trimtab")


class Result(NamedTuple):
    outcome: Literal["success", "stale", "error", "permanent"]
    wake_in: float | None = None


class Shared(NamedTuple):
    """What all the passes of one controller use."""

    client: Server
    check_leading: Callable[[], None]
    time_limit: TimeLimit
    history: WriteHistory


@dataclass(frozen=True, slots=True)
class Memory:
    """What spares a parent's next pass some repetition. Losing it costs a write, and nothing else."""

    events: tuple[Event, ...] = ()
    edits: frozenset[str] = frozenset()
    passed: bool = False  # Until then, its events may have been recorded before a restart.
    failures: tuple[Failure, ...] = ()
    failed_generation: int = 0
    contested: bool = False


NOTHING = Memory()
_QUIET = Memory(passed=True)  # Shared, since most parents have no other.


class EffectError(Exception):
    """Its cause is what the effect raised."""


class Attempt:
    def __init__(self, family: Family, memory: Memory, shared: Shared) -> None:
        self.memory = memory
        self.commit = Commit(family, shared.client)
        self.looping = ""  # Why its passes are slowed down, if they are.
        self._family = family
        self._shared = shared
        self._patched: Condition | None = None
        self._context = Context(family, datetime.now(UTC), shared.client, memory.failures)

    async def run(self) -> Result:
        result = await self._run()
        if deleted := self.commit.deleted:  # Whatever became of the rest of the pass.
            for child in deleted:
                self._shared.history.forget(self._family.entry.uid, child)
            await self.commit.record_events(deletion_events(self._family, deleted))
        return result

    async def _run(self) -> Result:
        family, limit = self._family, self._shared.time_limit
        try:
            if family.paused:
                return await self._pause()
            limit.check_free(family)
            call = partial(limit.call, family, "The cleanup" if family.leaving else "The reconcile")
            return await self._carry_out(
                await decide_and_plan(family, self._context, self.memory.edits, call)
            )
        except StaleError:
            return Result("stale")
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return await self._report(error)  # The author's code awaited something that was cancelled.
        except (Exception, SystemExit) as error:
            return await self._report(error)

    async def _pause(self) -> Result:
        family = self._family
        if family.reconciler.resource is None:
            event = Event("Paused", f"Remove the annotation {ownership.PAUSED} to resume.")
            await self._record([event], worthwhile=True)
        elif self._reports_status() and (status := paused_status(family, self._context.now)):
            await self.commit.set_status(status)
        return Result("success")

    async def _carry_out(self, plan: Plan) -> Result:
        family, commit, desired = self._family, self.commit, plan.desired
        self._patched = plan.patched
        busy = [target for target in plan.targets if target.action or target.protect or target.scaled_by]
        if _may_cross_another_copy(family, plan, busy):
            await commit.confirm_ours()
        if plan.finalizer and not family.leaving:
            await commit.set_finalizer(True)
        for child in plan.hand_over:
            await commit.hand_over(child)
        writing = Writing(family, self._shared.client, self._shared.history)
        if busy or self.memory.contested:
            await writing.run(commit, plan.targets, was_contested=self.memory.contested)
        if self.looping:
            writing.say("Looping", "Looping", [self.looping], warning=True)
        if writing.contested != self.memory.contested:
            self.memory = replace(self.memory, contested=writing.contested)
        if family.reconciler.edits and desired.children is not LEFT_OUT:
            applied = (
                t for t in plan.targets if isinstance(t.options, Edit) and not (t.waiting or t.failure)
            )
            self.memory = replace(self.memory, edits=frozenset(ownership.digest(t.manifest) for t in applied))
        # An effect may rely on any child, such as a stored password, and a named deletion on any effect.
        blocked = bool(desired.effects) and any(target.failure for target in plan.targets)
        added = await self._run_effects(desired.effects) if desired.effects and not blocked else {}
        pruning, strays = plan.pruning, False
        if pruning.dropped or pruning.named:
            why = "with its parent" if family.entry.deleting else "which is no longer returned"
            await commit.prune(unaffected(pruning.dropped, plan.targets), why)
            await commit.prune(() if blocked else pruning.named, "as the reconcile asked")
            going = (child for child in (*pruning.dropped, *pruning.named) if not family.can_own(child.key))
            strays = any(family.cache.stores[child.kind].get(child.key) for child in going)
        failures = (*plan.failures(), *commit.failures)
        if not plan.finalizer and not strays and not failures:
            await commit.set_finalizer(False)
        wake_in = writing.wake_in
        if desired.wake is not None:
            due = desired.wake if isinstance(desired.wake, datetime) else self._context.now + desired.wake
            # Only 0 means "at once", which a failure turns into a retry. A timer that fell due still fires.
            asked = max((due - datetime.now(UTC)).total_seconds(), 0.001) if due > self._context.now else 0
            wake_in = asked if wake_in is None else min(asked, wake_in)
        if failures or self.memory.failures:
            return await self._finish_with_failures(plan, writing, added, failures, wake_in, blocked=blocked)
        await self._finish(plan, writing, added)
        return Result("success", wake_in)

    async def _finish(self, plan: Plan, writing: Writing, added: Object) -> None:
        family, commit, desired = self._family, self.commit, plan.desired
        if self._reports_status():
            fields = None if desired.status is None else to_wire(desired.status)
            conditions = conditions_after(family, plan, writing.conditions)
            if status := next_status(family, self._context.now, conditions, fields, added):
                await commit.set_status(status)
        events = [*desired.events, *writing.events]
        for child in plan.pruning.retained:
            events.append(Event("Retained", retained_message(family, child), warning=True))
        if plan.patched and plan.patched.reason == "PatchFailed":
            events.append(Event(plan.patched.reason, plan.patched.message, warning=True))
        await self._record(events, worthwhile=bool(self.memory.passed or commit.written or desired.effects))
        if not self.memory.passed:
            self.memory = _QUIET if self.memory is NOTHING else replace(self.memory, passed=True)

    async def _finish_with_failures(
        self,
        plan: Plan,
        writing: Writing,
        added: Object,
        failures: tuple[Failure, ...],
        wake_in: float | None,
        *,
        blocked: bool,
    ) -> Result:
        """For a pass in which a child fails, or which follows one."""
        before, generation = self.memory, self._family.parent["metadata"].get("generation", 0)
        self.memory = replace(before, failures=failures, failed_generation=generation)
        known = {(each.kind, (each.namespace, each.name)) for each in before.failures}
        if not failures:
            await self._finish(plan, writing, added)
            if not self._context._saw_failures:
                return Result("success", wake_in)
            # Its status may list failures that are over. But a reconcile that drops each child which
            # failed would return it again at once, so that case backs off.
            mended = (
                known <= {(t.kind, t.key) for t in plan.targets} or generation != before.failed_generation
            )
            return Result("success", 0) if mended else Result("stale", wake_in)
        error = ChildrenError(failures, self._family.entry.key[0])
        failed = {(each.kind, (each.namespace, each.name)) for each in failures}
        informed = self._context._saw_failures and failed <= known
        if self._context._saw_failures and failed != known:  # It has yet to report these.
            wake_in = min(wake_in or 1, 1)
        # A status that was worked out as if every write and effect succeeded would be wrong.
        if not informed or blocked or self.commit.refused_patched:
            return (await self._report(error))._replace(wake_in=wake_in)
        self._log(error)
        writing.conditions.append(Condition("Ready", False, *describe_error(error)))
        writing.events.append(Event(*describe_error(error), warning=True))
        await self._finish(plan, writing, added)
        return Result("error", wake_in)

    async def _run_effects(self, effects: Sequence[Effect]) -> Object:
        added: Object = {}
        self._context._guard.acting = True
        for effect in effects:
            self._shared.check_leading()
            self.commit.check_ours()
            log.debug("Running: %s", effect.description)
            try:
                what = f'The effect "{effect.description}"'
                result = await self._shared.time_limit.call(self._family, what, effect.run)
            except (PermanentError, TimeLimitError):
                raise
            except Exception as error:
                if self._family.reconciler.writes_secrets:
                    log_buffer.search_error(error, self._family.entry.content)
                raise EffectError(effect.description) from error
            if isinstance(result, BaseModel) and self._family.reconciler.resource:
                check_status(self._family, result, what)
                given = result.model_dump(by_alias=True, exclude_unset=True)
                added.update({key: value for key, value in to_wire(result).items() if key in given})
        return added

    def _reports_status(self) -> bool:
        family = self._family
        released = family.leaving and family.reconciler.finalizer not in family.finalizers
        return family.reconciler.resource is not None and not released

    async def _record(self, events: Sequence[Event], *, worthwhile: bool) -> None:
        """A reconcile returns its events again and again. Each is recorded when it is new."""
        if tuple(events) != self.memory.events:
            if worthwhile or self._family.reconciler.resource is None:
                known = set(self.memory.events)
                await self.commit.record_events([event for event in events if event not in known])
            self.memory = replace(self.memory, events=tuple(events))

    def _log(self, error: BaseException) -> None:
        permanent = isinstance(error, PermanentError)
        reason, message = describe_error(error)
        expected = isinstance(error, (UserError, PermanentError, ValidationError))
        shown = (error.__cause__ or error) if isinstance(error, EffectError) else error
        # Python raises only its subclasses, so this is the author's own word that a server is down.
        expected = expected or type(shown) is ConnectionError
        repeated = Event(reason, message, warning=True) in self.memory.events
        trace = None if expected or repeated else (type(shown), shown, authors_frames(shown))
        # A stalled parent is woken by each change to what it read, and mostly fails as before.
        log.log(logging.DEBUG if permanent and repeated else logging.ERROR, "%s", message, exc_info=trace)

    async def _report(self, error: BaseException) -> Result:
        permanent = isinstance(error, PermanentError)
        reason, message = describe_error(error)
        self._context._guard.expired = isinstance(error, TimeLimitError)
        self._log(error)
        if isinstance(error, UnreachableError):
            return Result("error")
        status = None
        try:
            if self._reports_status():
                conditions = failure_conditions(self._family, reason, message, permanent=permanent)
                if refusal := self.commit.refused_patched:
                    conditions.append(
                        Condition(PATCHED, False, "PatchFailed", f"The server refused {refusal}")
                    )
                elif self._patched:
                    conditions.append(self._patched)
                if status := next_status(self._family, self._context.now, conditions, None, {}):
                    await self.commit.set_status(status)
        except StaleError:
            return Result("error")
        except UserError as second:
            log.error("Could not write that to the status: %s", second)
            permanent = False
        await self._record([Event(reason, message, warning=True)], worthwhile=status is not None)
        return Result("permanent" if permanent else "error")


def _may_cross_another_copy(family: Family, plan: Plan, busy: Sequence[Target]) -> bool:
    """Effects and edits leave no mark of who made them. Children do, so most passes need not ask."""
    actions = {target.action for target in busy if target.action or target.protect} if busy else ()
    if plan.desired.effects or plan.hand_over or "edit" in actions:
        return True
    ours = family.cache.operator_class
    return bool(actions or plan.pruning.dropped or plan.pruning.named) and any(
        child.written_by != ours for child in family.children()
    )


def describe_error(error: BaseException) -> tuple[str, str]:
    if isinstance(error, PermanentError):
        return error.reason, str(error)
    if isinstance(error, TimeLimitError):
        return "TimedOut", str(error)
    if isinstance(error, EffectError) and error.__cause__:
        return "EffectFailed", f"{error}: {describe_error(error.__cause__)[1]}"
    if isinstance(error, ValidationError):
        return "ReconcileError", f"Invalid {error.title}: {describe_invalid(error)}"
    prefix = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    return "ReconcileError", f"{prefix}{error}"
