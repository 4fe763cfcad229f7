"""Runs the operator's own controllers over a snapshot, against a dry run, until they would come to rest."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from trimtab.errors import UserError
from trimtab.kube.objects import Object
from trimtab.operator.api.desired import Effect
from trimtab.operator.api.failures import ChildrenError
from trimtab.operator.api.operator import Reconciler
from trimtab.operator.cache.cache import Cache
from trimtab.operator.cache.parent_view import Family
from trimtab.operator.cache.store import Entry, Key
from trimtab.operator.preview.dry_run import DryRun, Place
from trimtab.operator.reconcile import ownership, redaction
from trimtab.operator.reconcile.children.target import Target
from trimtab.operator.reconcile.commit import StaleError
from trimtab.operator.reconcile.context import Context
from trimtab.operator.reconcile.invoke import authors_line
from trimtab.operator.reconcile.plan import Plan, decide_and_plan
from trimtab.operator.reconcile.reconciliation import Attempt, Memory, Result, Shared, describe_error
from trimtab.operator.runtime import logs
from trimtab.operator.runtime.controller import Controller

MOST_PASSES = 20


@dataclass
class Findings:
    """What one parent's passes did besides write."""

    effects: dict[str, None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    error: str = ""


class _DryAttempt(Attempt):
    def __init__(self, family: Family, memory: Memory, shared: Shared, findings: Findings) -> None:
        super().__init__(family, memory, shared)
        self.held: list[Target] = []
        self._dropped: Sequence[Entry] = ()
        self._findings = findings
        findings.notes, findings.error = [], ""

    async def _pause(self) -> Result:
        self._findings.notes.append(f"It is paused by the annotation {ownership.PAUSED}.")
        return await super()._pause()

    async def _carry_out(self, plan: Plan) -> Result:
        self.held = [target for target in plan.targets if target.held]
        self._dropped = plan.pruning.dropped
        self._findings.notes += [f"{t} {t.waiting}." for t in plan.targets if t.waiting and not t.held]
        if plan.patched and plan.patched.reason == "PatchFailed":
            self._findings.error = plan.patched.message
        elif plan.patched and not plan.patched.status:
            self._findings.notes.append(plan.patched.message)
        return await super()._carry_out(plan)

    async def _run_effects(self, effects: Sequence[Effect]) -> Object:
        self._findings.effects.update(dict.fromkeys(effect.description for effect in effects))
        return {}

    def _log(self, error: BaseException) -> None:
        line = "" if isinstance(error, UserError) else authors_line(error)
        self._findings.error = describe_error(error)[1] + (f" ({line})" if line else "")

    async def _report(self, error: BaseException) -> Result:
        self._log(error)
        self.held = []
        # A reconcile that reads its failures has more to say once it knows of these.
        news = self._context._saw_failures and self.memory.failures != tuple(self._context._failures)
        return Result("stale" if news else "permanent")

    async def release(self, dry_run: DryRun) -> None:
        """Writes the held children and prunes what they replace, as the operator will once they may go on."""
        held, self.held = self.held, []
        held = [replace(target, action=target.held, protect=False) for target in held]
        try:
            for target in held:
                await self.commit.write(target)
            if failures := [target.failure for target in held if target.failure]:
                raise ChildrenError(failures, self._family.entry.key[0])
            gone = {child.uid for child in self.commit.deleted}
            await self.commit.prune([c for c in self._dropped if c.uid not in gone], "which is replaced")
        except StaleError:
            self._findings.error = "It changed while the plan was made. Try again."
        except UserError as error:
            self._findings.error = str(error)
        for target in held:
            if draft := dry_run.drafts.get(Place(target.kind, *target.key)):
                draft.waiting = target.waiting


class _DryController(Controller):
    def __init__(self, reconciler: Reconciler, rehearsal: "Rehearsal") -> None:
        super().__init__(reconciler, rehearsal.cache, rehearsal.dry_run, lambda: None)
        self._rehearsal = rehearsal
        self._passes: Counter[Key] = Counter()
        self._holding: dict[Key, _DryAttempt] = {}
        self._released: set[Key] = set()
        self._latest: _DryAttempt | None = None

    def parents(self) -> list[Entry]:
        return sorted(filter(self._concerns, self._parents.all()), key=lambda entry: entry.key)

    async def learn_reads(self) -> None:
        """A running operator knows what each parent last read, and so whom a change wakes."""
        for entry in self.parents():
            family = Family(self.reconciler, self._cache, self._reads, entry)
            logs.subject.set((entry.kind, *entry.key))
            redaction.handled.set(set())
            if family.served and not family.paused:
                try:
                    await decide_and_plan(family, Context(family, datetime.now(UTC), self._client))
                except (Exception, SystemExit):  # If it is woken, its own pass reports that.
                    continue

    async def step(self) -> None:
        key = await self.queue.take()
        self._passes[key] += 1
        self._latest, result = None, Result("success")
        if key not in self._released and self._passes[key] <= MOST_PASSES:
            result = await self._reconcile(key)
            self._rehearsal.secrets |= redaction.handled.get()
            self._holding.pop(key, None)
        elif key not in self._released:
            note = f"It does not come to rest. These are its first {MOST_PASSES} passes."
            self._rehearsal.findings[Place(self.reconciler.kind, *key)].notes = [note]
        self.queue.done(key)
        if attempt := self._last_attempt():
            if attempt.held:
                self._holding[key] = attempt
            # With nothing written, only its effects could make the next pass differ.
            if result.outcome == "stale" or (result.wake_in == 0 and attempt.commit.written):
                self.queue.add(key)

    async def release(self) -> bool:
        holding, self._holding = self._holding, {}
        for key, attempt in holding.items():
            self._released.add(key)  # Another pass would find the same children unready.
            logs.subject.set((self.reconciler.kind, *key))
            redaction.handled.set(self._rehearsal.secrets)
            await attempt.release(self._rehearsal.dry_run)
        return bool(holding)

    def _last_attempt(self) -> _DryAttempt | None:
        return self._latest

    def _attempt(self, family: Family, memory: Memory) -> Attempt:
        findings = self._rehearsal.findings[Place(family.entry.kind, *family.entry.key)]
        self._latest = _DryAttempt(family, memory, self._shared, findings)
        return self._latest


class Rehearsal:
    def __init__(self, cache: Cache, dry_run: DryRun) -> None:
        self.cache = cache
        self.dry_run = dry_run
        self.findings: dict[Place, Findings] = defaultdict(Findings)
        self.secrets: set[str] = set()  # Every Secret value that a pass handled.
        self._controllers = [_DryController(reconciler, self) for reconciler in cache.reconcilers.values()]
        self._gone: list[Entry] = []
        for store in cache.stores.values():
            store.on_change.append(lambda old, new: self._gone.append(old) if old and not new else None)

    def wake_all(self) -> None:
        for controller in self._controllers:
            for entry in controller.parents():
                controller.queue.add(entry.key)

    async def wake_for(self, applied: Sequence[Object]) -> None:
        """Puts the objects in the cache, which wakes them and whoever reads them."""
        places = [Place.of(obj) for obj in applied]
        for controller in self._controllers:
            reconciler = controller.reconciler
            if any(place.kind in (*reconciler.reads, *reconciler.edits) for place in places):
                await controller.learn_reads()
        for place, obj in zip(places, applied, strict=True):
            if store := self.cache.stores.get(place.kind):
                store.absorb(obj)
            for controller in self._controllers:
                if controller.reconciler.kind == place.kind and controller.reconciler.selects(
                    obj["metadata"]
                ):
                    controller.queue.add((place.namespace, place.name))

    async def run(self) -> None:
        while True:
            if busy := next((c for c in self._controllers if len(c.queue)), None):
                await busy.step()
            elif self._gone:
                await self._collect_garbage(self._gone.pop())
            elif not any([await controller.release() for controller in self._controllers]):
                return

    async def _collect_garbage(self, owner: Entry) -> None:
        place, reconciler = Place(owner.kind, *owner.key), self.cache.reconcilers.get(owner.kind)
        draft = self.dry_run.drafts.get(place)
        still_there = not draft or draft.on_server or "orphan" in owner.metadata().finalizers
        if reconciler is None or still_there:
            return
        logs.subject.set(place)
        redaction.handled.set(self.secrets)
        for store in self.cache.stores.values():
            for child in store.children_of("/".join((reconciler.title, *owner.key))):
                if child.controller != owner.uid:
                    continue
                if lingering := await self.dry_run.collect(Place(child.kind, *child.key)):
                    store.absorb(lingering)
                else:
                    store.bury(child)
