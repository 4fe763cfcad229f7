"""Runs Valkey. Each pass asks the servers how things stand and takes the next step, remembering nothing."""

import base64
import hashlib
import secrets
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import manifests
from api import User, Valkey, ValkeyStatus
from lightkube.resources.apps_v1 import StatefulSet
from lightkube.resources.batch_v1 import CronJob
from lightkube.resources.core_v1 import Secret, Service
from lightkube.resources.policy_v1 import PodDisruptionBudget
from manifests import MEMBER, POD_NAME, TEMPLATE
from server import Server

from trimtab import Child, Condition, Context, Desired, Effect, Event, Operator, PermanentError

operator = Operator("valkey")

PODS, SECRETS = ("v1/Pod", MEMBER), (Secret, "trimtab.dev/operator=valkey")
# Valkey cannot be watched, so a pass says when to look again.
AT_ONCE, SOON, LATER = timedelta(seconds=0.1), timedelta(seconds=1), timedelta(seconds=30)


@operator.reconciler(
    Valkey,
    owns=[Secret, Service, StatefulSet, PodDisruptionBudget, CronJob],
    reads=[PODS, SECRETS, User],
    permissions={"pods": ["delete"]},
)
def reconcile(valkey: Valkey, context: Context) -> Desired:
    name, spec = valkey.name, valkey.spec
    servers = look_at_servers(name, context)
    service = context.child("v1/Service", name)
    target = service["spec"]["selector"][POD_NAME] if service else f"{name}-0"
    primary = choose_primary(servers, target)
    target = primary.name if primary else target

    # Scaling in waits until the primary is among the pods that stay.
    stateful_set = manifests.stateful_set(valkey, replicas=max(spec.replicas, ordinal(target) + 1))
    children = [
        Child(manifests.secret(f"{name}-admin", secrets.token_hex(24)), once=True),
        # It is the only record of whose volume is the latest, so it stays when the volumes do.
        Child(manifests.service(name, {POD_NAME: target}), keep=True),
        manifests.service(f"{name}-read", {MEMBER: name}),
        manifests.disruption_budget(valkey),
        stateful_set,
        *([manifests.backup_job(valkey, spec.backup)] if spec.backup else []),
    ]

    serving = {server.name for server in servers if server.serving}
    absent = [pod for number in range(spec.replicas) if (pod := f"{name}-{number}") not in serving]
    wanted = manifests.template_hash(valkey)
    outdated = [server for server in servers if is_outdated(server, name, wanted, context)]
    effects = [*apply_settings(valkey, servers), *assign_roles(servers, primary)]
    # One that is down can go at any time, so that correcting a bad image is enough.
    effects += [restart(server, context) for server in outdated if not server.up and not server.leaving]
    if not effects and not absent and primary:
        effects += roll(valkey, servers, primary, outdated, context)

    conditions = report(effects, absent, old_pods=bool(outdated) or len(servers) > spec.replicas)
    backups = context.child("batch/v1/CronJob", f"{name}-backup") or {}
    last_backup = backups.get("status", {}).get("lastSuccessfulTime")
    return Desired(
        children=children,
        effects=effects,
        events=[Event("Changed", effect.description) for effect in effects],
        conditions=conditions,
        status=ValkeyStatus(
            primary=primary.name if primary else None, replicas=len(serving), last_backup=last_backup
        ),
        wake=AT_ONCE if effects else SOON if conditions else LATER,
    )


def look_at_servers(name: str, context: Context) -> list[Server]:
    admin = context.get(Secret, f"{name}-admin")
    pods = context.list("v1/Pod", labels={MEMBER: name})
    return [Server(pod, password_in(admin)) for pod in pods] if admin else []


def choose_primary(servers: list[Server], target: str) -> Server | None:
    """The Service's target while it leads. After a handover or a crash, whoever has most of its writes."""
    current = next((server for server in servers if server.name == target and server.up), None)
    if current and (current.is_primary or current.handing_over):
        return current
    # The servers are asked one after another, so a replica's offset can seem to be ahead of its primary's.
    for server in servers:
        if current and server.is_primary and current.follows(server):
            return server
    survivors = [server for server in servers if server.has_history]
    # If all have restarted, only the old primary's volume is sure to be the latest. So wait for it.
    return max(survivors, key=lambda server: (server.offset, server.is_primary), default=current)


def apply_settings(valkey: Valkey, servers: list[Server]) -> Iterator[Effect]:
    for server in servers:
        for name, value in valkey.spec.settings.live().items():
            if server.up and server.settings[name] != value:
                command = partial(server.run, "CONFIG", "SET", name, value)
                yield Effect(f"set {name} to {value} on {server.name}", command)


def assign_roles(servers: list[Server], primary: Server | None) -> Iterator[Effect]:
    if primary is None:
        return
    if primary.handing_over:  # It ran out of time, or the operator was stopped. Writes are being held.
        yield Effect(f"call off the handover by {primary.name}", partial(primary.run, "FAILOVER", "ABORT"))
    elif not primary.is_primary:
        yield Effect(f"promote {primary.name}", partial(primary.run, "REPLICAOF", "NO", "ONE"))
    for server in servers:
        if server.up and server is not primary and not server.leaving and not server.follows(primary):
            yield Effect(f"make {server.name} follow {primary.name}", partial(server.follow, primary))


def roll(
    valkey: Valkey, servers: list[Server], primary: Server, outdated: list[Server], context: Context
) -> Iterator[Effect]:
    """The next step of an upgrade or of scaling in: one replica at a time, and then the primary."""
    replicas = [each for each in servers if each is not primary and ordinal(each.name) < valkey.spec.replicas]
    if behind := [server for server in replicas if server in outdated]:
        yield restart(behind[-1], context)
    elif replicas and (primary in outdated or ordinal(primary.name) >= valkey.spec.replicas):
        heir, accounts = replicas[0], {user.name for user in context.list(User)} & primary.users.keys()
        if accounts <= heir.users.keys():  # A new pod gets them from the other reconciler.
            yield Effect(f"hand over from {primary.name} to {heir.name}", partial(primary.hand_over, heir))
    elif primary in outdated:  # It is the only server.
        yield restart(primary, context)


def restart(server: Server, context: Context) -> Effect:
    uid = server.pod["metadata"]["uid"]  # So that running it twice cannot delete the new pod.
    return Effect(f"restart {server.name}", lambda: context.client.delete("v1/Pod", server.name, uid=uid))


def is_outdated(server: Server, name: str, wanted_hash: str, context: Context) -> bool:
    """The hash tells before the StatefulSet is written, so a plan shows it. The revision covers patches."""
    pod = server.pod["metadata"]
    if pod["annotations"][TEMPLATE] != wanted_hash:
        return True
    live = context.child("apps/v1/StatefulSet", name)
    if live is None or live["status"].get("observedGeneration") != live["metadata"]["generation"]:
        return False
    return bool(pod["labels"]["controller-revision-hash"] != live["status"]["updateRevision"])


def report(effects: list[Effect], absent: list[str], old_pods: bool) -> list[Condition]:
    if effects:
        return [Condition("Ready", False, "Changing", "; ".join(each.description for each in effects))]
    if absent:
        return [Condition("Ready", False, "Waiting", f"Not serving: {', '.join(absent)}")]
    if old_pods:
        return [Condition("Ready", False, "Waiting", "Old pods have yet to go")]
    return []  # trimtab's own Ready follows the children.


def ordinal(pod: str) -> int:
    return int(pod.rpartition("-")[2])


def password_in(secret: Secret) -> str:
    return base64.b64decode((secret.data or {})["password"]).decode()


COMMANDS = {"read": ["-@all", "+@read", "+@connection", "-@dangerous"], "write": ["+@all", "-@dangerous"]}


@operator.reconciler(User, owns=[Secret], reads=[PODS, SECRETS])
def reconcile_user(user: User, context: Context) -> Desired:
    """Valkey neither replicates nor stores accounts. A change to a pod wakes this, which fills the gap."""
    if user.name == "default":
        raise PermanentError('"default" is the administrator. Choose another name.', reason="ReservedName")
    stored = context.child(Secret, f"{user.name}-login")
    password = password_in(stored) if stored else secrets.token_hex(24)
    login = manifests.secret(f"{user.name}-login", password)

    digest = hashlib.sha256(password.encode()).hexdigest()
    rules = ["on", f"#{digest}", f"~{user.spec.keys}", *COMMANDS[user.spec.access]]
    command = ["ACL", "SETUSER", user.name, "reset", *rules]
    servers = look_at_servers(user.spec.valkey, context)
    effects = [
        Effect(f"set {user.name} on {server.name}", partial(server.run, *command))
        for server in servers
        if server.up and server.users.get(user.name) != set(rules)
    ]
    complete = servers and all(server.up for server in servers)
    waiting = Condition("Ready", False, "Waiting", f"for the servers of Valkey/{user.spec.valkey}")
    return Desired(
        children=[Child(login, once=True)],
        effects=effects,
        conditions=[] if complete else [waiting],
        wake=SOON if servers and not complete else LATER,
    )


@operator.cleanup(User)
def remove_user(user: User, context: Context) -> Desired:
    return Desired(
        effects=[
            Effect(f"remove {user.name} from {server.name}", partial(server.run, "ACL", "DELUSER", user.name))
            for server in look_at_servers(user.spec.valkey, context)
            if user.name in server.users and user.name != "default"
        ]
    )
