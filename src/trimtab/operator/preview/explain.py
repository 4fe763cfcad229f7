"""Gathers why one object is as it is: its children, what it waits for, its last error and its events."""

import difflib
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import msgspec

from trimtab.errors import UserError
from trimtab.kube.client import ToolkitClient, rest_of
from trimtab.kube.errors import ApiError, UnknownKindError
from trimtab.kube.objects import Object, kind_of, timestamp
from trimtab.operator.api.declaration import Declaration, Reconciler
from trimtab.operator.api.failures import title
from trimtab.operator.api.static_discovery import offline_endpoint
from trimtab.operator.cache.cache import Cache
from trimtab.operator.cache.dependencies import Dependencies
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.cache.store import CachedObject, Key
from trimtab.operator.logs import formatting, redaction
from trimtab.operator.objects import ownership
from trimtab.operator.objects.readiness import unready
from trimtab.operator.preview.dry_run import ObjectRef
from trimtab.operator.preview.reading import take_snapshot
from trimtab.operator.reconcile.context import Context, ContextState
from trimtab.operator.reconcile.invoke import authors_line
from trimtab.operator.reconcile.plan import decide_and_plan
from trimtab.operator.reconcile.reconciliation import describe_error
from trimtab.operator.serving.request import previewing

POD = "v1/Pod"
# The kind that each built-in controller creates. The cause of a workload's problem usually shows there.
_MAKES = {
    "apps/v1/Deployment": "apps/v1/ReplicaSet",
    "batch/v1/CronJob": "batch/v1/Job",
    **dict.fromkeys(("apps/v1/ReplicaSet", "apps/v1/StatefulSet", "apps/v1/DaemonSet", "batch/v1/Job"), POD),
}
_ERRORS = ("ReconcileError", "EffectFailed", "InvalidSpec", "PatchFailed", "TimedOut")


class Node(msgspec.Struct):
    kind: str
    namespace: str
    name: str
    state: Literal["ready", "waiting", "failed", "absent"]
    why: str = ""
    children: "list[Node]" = []


class EventSummary(msgspec.Struct):
    time: str
    warning: bool
    reason: str
    message: str


class Explanation(msgspec.Struct, rename="camel", kw_only=True):
    format: int = 1
    tree: Node
    operator_class: str = msgspec.field(name="class")
    paused: bool
    conditions: list[Object]
    waits_for: list[str]
    last_error: EventSummary | None
    events: list[EventSummary]


class _RecordedDependencies(Dependencies):
    def __init__(self) -> None:
        super().__init__()
        self.objects: dict[tuple[str, Key], None] = {}

    def note_object(self, reader: Key, kind: str, key: Key) -> None:
        self.objects[kind, key] = None


async def explain_object(
    operator: Declaration, client: ToolkitClient, subject: str, namespace: str
) -> Explanation:
    word, _, name = subject.partition("/")
    if not word or not name or "/" in name:
        raise UserError(f'"{subject}" must be a kind and a name, as in widget/blue.')
    reconciler = _reconciler(operator, word)
    previewing.set(True)
    parent = await _find(client, reconciler, name, namespace or client.namespace)
    place, theirs = parent["metadata"].get("namespace", ""), ownership.class_of(parent)
    try:
        cache = await take_snapshot(operator, client, "", theirs)
    except ApiError as error:
        if error.code != 403 or not place:
            raise
        cache = await take_snapshot(operator, client, place, theirs)
    reads = _RecordedDependencies()
    view = ParentView(reconciler, cache, reads, CachedObject.of(reconciler.kind, parent, operator.name))
    formatting.subject.set((reconciler.kind, place, name))
    redaction.handled.set({})
    tree = await _Tree(cache, client).build(parent)
    waits = [*_blockers(view), *await _next_pass(view, reads, client, tree)]
    waits += [f"{ObjectRef(n.kind, n.namespace, n.name)} {n.why}" for n in _causes(tree.children)]
    events = await _events(client, parent)
    conditions = (parent.get("status") or {}).get("conditions") or []
    return Explanation(
        tree=tree,
        operator_class=theirs,
        paused=view.paused,
        conditions=conditions,
        waits_for=[redaction.redact(text) for text in dict.fromkeys(waits)],
        last_error=_last_error(conditions, events),
        events=events,
    )


def _reconciler(operator: Declaration, word: str) -> Reconciler:
    """By any name that kubectl takes."""
    found = []
    for kind, reconciler in operator.reconcilers.items():
        endpoint = offline_endpoint(operator, kind)
        short = reconciler.resource.__definition__.short_names if reconciler.resource else ()
        names = [kind.rpartition("/")[2].lower(), endpoint.plural, *short]
        if word.lower() in (*names, *(f"{name}.{endpoint.group}" for name in names)):
            found.append(reconciler)
    if not found:
        known = ", ".join(reconciler.title for reconciler in operator.reconcilers.values())
        advice = f"It has: {known}." if known else "It has no reconciler."
        raise UserError(f'The operator "{operator.name}" does not reconcile "{word}". {advice}')
    if len(found) > 1:
        raise UserError(f'"{word}" may be {" or ".join(r.title for r in found)}. Name one of these.')
    return found[0]


async def _find(client: ToolkitClient, reconciler: Reconciler, name: str, namespace: str) -> Object:
    try:
        if parent := await client.get(reconciler.kind, name, namespace):
            return parent
    except UnknownKindError:
        if reconciler.resource is None:
            raise
        raise UserError(
            f'The cluster has no kind "{reconciler.kind}". Its CRD comes with the operator: '
            "run or install that first, or choose another cluster with --context."
        ) from None
    others = []
    with suppress(ApiError):
        others = [obj["metadata"]["name"] for obj in await client.list(reconciler.kind, namespace)]
    advice = "".join(f' Did you mean "{close}"?' for close in difflib.get_close_matches(name, others, n=1))
    endpoint = await rest_of(client).discover(reconciler.kind)
    where = f' in the namespace "{namespace}"' if endpoint.namespaced else ""
    raise UserError(f'There is no {reconciler.title} "{name}"{where}.{advice}')


class _Tree:
    def __init__(self, cache: Cache, client: ToolkitClient) -> None:
        self._cache = cache
        self._client = client
        self._owned: dict[tuple[str, str], dict[str, list[Object]]] = {}
        self._seen: set[str] = set()

    async def build(self, obj: Object) -> Node:
        kind, metadata = kind_of(obj), obj["metadata"]
        self._seen.add(metadata["uid"])
        reconciler, store = self._cache.reconcilers.get(kind), self._cache.stores.get(kind)
        state = unready(obj, expects_status=bool(store and store.expects_status))
        node = Node(kind, metadata.get("namespace", ""), metadata["name"], "ready")
        children = await self._made_by(obj) if kind in _MAKES else []
        if state:
            node.state = "failed" if state.failed else "waiting"
            node.why = _pod_problem(obj) or state.why
            if kind in (*_MAKES, "v1/PersistentVolumeClaim") and not children:  # As when a quota is full.
                warnings = [event.message for event in await _events(self._client, obj) if event.warning]
                node.why += f": {warnings[-1]}" if warnings else ""
        if reconciler:
            parent = CachedObject.of(kind, obj, reconciler.operator)
            view = ParentView(reconciler, self._cache, Dependencies(), parent)
            children += [redaction.notice(entry.read()) for entry in view.children()]
        for child in sorted(children, key=lambda child: (child["kind"], child["metadata"]["name"])):
            if child["metadata"]["uid"] not in self._seen:
                node.children.append(await self.build(child))
        return node

    async def _made_by(self, owner: Object) -> list[Object]:
        where = _MAKES[kind_of(owner)], owner["metadata"]["namespace"]
        if where not in self._owned:
            by_owner = self._owned[where] = defaultdict(list)
            with suppress(ApiError):  # The rest of the tree is still worth having.
                for obj in await self._client.list(*where):
                    retired = obj["kind"] == "ReplicaSet" and not obj["spec"].get("replicas")
                    for reference in () if retired else obj["metadata"].get("ownerReferences", ()):
                        by_owner[reference["uid"]].append(obj)
        return list(self._owned[where][owner["metadata"]["uid"]])


def _pod_problem(obj: Object) -> str:
    status = obj.get("status", {}) if kind_of(obj) == POD else {}
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = container.get("state", {})
        detail = state.get("waiting") or state.get("terminated") or {}
        if detail.get("reason") not in (None, "PodInitializing", "Completed"):
            # A termination message is the program's own, and may hold anything.
            said = f"exit code {detail['exitCode']}" if "exitCode" in detail else detail.get("message")
            return f"has {detail['reason']} in {container['name']}" + (f": {said}" if said else "")
    for condition in status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return f"is not scheduled: {condition.get('message') or condition.get('reason')}"
    return ""


def _causes(nodes: list[Node]) -> list[Node]:
    """The unready objects that have no unready children."""
    stuck = [node for node in nodes if node.state in ("waiting", "failed")]
    return [cause for node in stuck for cause in _causes(node.children) or [node]]


def _blockers(view: ParentView) -> list[str]:
    parent, theirs, found = view.parent, view.cache.operator_class, []
    generation = parent["metadata"].get("generation")
    if view.paused:
        found.append(f"The annotation {ownership.PAUSED} to be removed")
    elif view.reconciler.resource and parent.get("status", {}).get("observedGeneration") != generation:
        flag = f" with --class {theirs}" if theirs else ""
        found.append(f"The operator, which has not reconciled the latest spec. Is it running{flag}?")
    if view.entry.deleting:
        found += [f"The finalizer {name} to come off" for name in view.finalizers]
    elif view.leaving:
        found.append("The label or annotation by which the operator chooses objects, which it lacks")
    return found


async def _next_pass(
    view: ParentView, reads: _RecordedDependencies, client: ToolkitClient, tree: Node
) -> list[str]:
    """Runs the reconcile, to learn which children are not created yet and which objects it did not find."""
    context, found = Context(ContextState(view), datetime.now(UTC), client), []
    try:
        plan = await decide_and_plan(view, context)
    except (Exception, SystemExit) as error:
        line = "" if isinstance(error, UserError) else authors_line(error)
        found.append(f"The reconcile, which fails here{line and f' at {line}'}: {describe_error(error)[1]}")
    else:
        for target in plan.targets:
            if target.live is None:
                why = target.waiting or ("cannot be created" if target.failure else "is not created yet")
                tree.children.append(Node(target.kind, *target.key, "absent", why))
            if target.waiting:
                found.append(f"{target} {target.waiting}")
        for each in plan.failures():
            name = title(each.kind, (each.namespace, each.name), view.entry.key[0])
            found.append(f"{name}, which fails: {each.message}")
        if wake := plan.desired.wake:
            moment = wake if isinstance(wake, datetime) else context.now + wake
            found.append(f"The time at which the reconcile asks to run again: {timestamp(moment)}")
    return found + [
        f"{ObjectRef(kind, *key)} does not exist"
        for kind, key in reads.objects
        if kind in view.reconciler.reads and view.cache.stores[kind].get(key) is None
    ]


async def _events(client: ToolkitClient, about: Object) -> list[EventSummary]:
    metadata, events = about["metadata"], []
    with suppress(ApiError):
        fields = f"involvedObject.uid={metadata['uid']}"
        events = await client.list("v1/Event", metadata.get("namespace", "default"), fields=fields)

    def time(event: Object) -> str:
        created = event["metadata"]["creationTimestamp"]
        return str(event.get("lastTimestamp") or event.get("eventTime") or created)

    def summary(event: Object) -> EventSummary:
        warning = event.get("type") == "Warning"
        return EventSummary(
            f"{time(event)[:19]}Z", warning, event.get("reason", ""), event.get("message", "")
        )

    return [summary(event) for event in sorted(events, key=time)]


def _last_error(conditions: list[Object], events: list[EventSummary]) -> EventSummary | None:
    """Events expire after an hour. A condition does not, but its time is when it last turned False."""
    warnings = [event for event in events if event.warning]
    for entry in conditions:
        if entry.get("reason") in _ERRORS or (entry["type"], entry["status"]) == ("Stalled", "True"):
            reason, message = entry.get("reason", ""), entry.get("message", "")
            times = [event.time for event in warnings if event.reason == reason]
            return EventSummary(max([entry.get("lastTransitionTime", ""), *times]), True, reason, message)
    return warnings[-1] if warnings else None
