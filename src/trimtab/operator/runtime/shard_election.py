"""Divides the shards among an operator's replicas, through Leases.

Each replica renews a Lease of its own as a heartbeat. With one for all, they would starve each other on a
busy server. Who owns which shard is an annotation on the Lease that would otherwise elect a leader. The
replicas hold that one together, so a replica without `--shards` stands by while they run, and they while it
leads.
"""

import asyncio
import hashlib
import threading
import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Literal

import msgspec

from trimtab.errors import UserError
from trimtab.kube.client import Client
from trimtab.kube.errors import ApiError
from trimtab.kube.objects import Object, timestamp
from trimtab.operator.objects.shards import SHARDS
from trimtab.operator.runtime.leader_election import LEASE, Election, Timing

HOLDER = "the sharded replicas"
OWNERS = "trimtab.dev/shards"
MEMBER_OF = "trimtab.dev/member-of"

_GATHERING_ROUNDS = 3  # So that the first of several replicas that start together does not load everything.
_SHARED_SECONDS = 30  # The shared Lease's duration. It is long, so that it is seldom written.
_RENEW_SECONDS = 5

Owners = dict[str, frozenset[int]]


class _OwnerRecord(msgspec.Struct):
    version: Literal[1]
    owners: Owners

    def __post_init__(self) -> None:
        owned = [shard for shards in self.owners.values() for shard in shards]
        if len(set(owned).intersection(range(SHARDS))) < len(owned):
            raise ValueError("a shard is unknown, or has two owners")


def fair_share(member: str, members: Collection[str]) -> int:
    """The shares of all the members add up to the number of shards."""
    each, extra = divmod(SHARDS, len(members))
    return each + (sorted(members).index(member) < extra)


class ShardElection(Election):
    """`leading` means that nobody else can have taken this replica's shards."""

    _WON = "Sharing the work, as %s"

    def __init__(self, client: Client, name: str, namespace: str, timing: Timing) -> None:
        super().__init__(client, name, namespace, timing)
        self._member = self._identity.rpartition("_")[2]
        self._group = hashlib.sha256(name.encode()).hexdigest()[:16]  # The name may be too long for a label.
        self._dividing: asyncio.Task[None] | None = None
        self._rounds = 0
        self._evicted = False
        self._heard: dict[str, tuple[str, float]] = {}  # Each member's heartbeat, and when we first saw it.
        self._last_read: tuple[Object, float] = ({}, 0.0)  # The shared Lease's spec, and when we asked.
        self._renewed_after = 0.0
        self._lock = threading.Lock()
        self._wanted: frozenset[int] = frozenset()  # Owned, and not being given up.
        self._surplus: frozenset[int] = frozenset()  # Owned until they are no longer in use.
        self._in_use: frozenset[int] = frozenset()

    def take(self) -> frozenset[int]:
        """The shards to serve now. Each stays ours, even once it is not returned, until `put_back`."""
        with self._lock:
            self._in_use |= self._wanted
            return self._wanted

    def put_back(self, shards: frozenset[int]) -> None:
        with self._lock:
            self._in_use -= shards

    async def _claim(self) -> bool:
        if self._dividing and self._dividing.done():
            self._dividing.result()
        metadata = {"name": self._lease_of(self._member), "labels": {MEMBER_OF: self._group}}
        spec = {"holderIdentity": self._identity, **_renewal(self._timing.duration)}
        await self._client.apply(self._manifest(metadata, spec))
        self._dividing = self._dividing or asyncio.create_task(self._keep_dividing())
        # A replica without shards may take the shared Lease once that has not changed for its duration.
        shared = self._renewed_after + _SHARED_SECONDS > time.monotonic() + self._timing.duration
        return not self._evicted and (shared or not (self._wanted or self._in_use))

    async def _keep_dividing(self) -> None:
        """A task of its own, so that it never delays a heartbeat."""
        while not self._evicted:
            await self._bounded(self._divide, self._timing.deadline)
            await asyncio.sleep(self._timing.retry)

    async def _divide(self) -> bool:
        began = time.monotonic()
        lease = await self._client.get(LEASE, self.name, self._namespace)
        spec: Object = lease.get("spec", {}) if lease else {}
        if spec != self._last_read[0]:
            self._renewed_after = max(self._renewed_after, self._last_read[1])
        self._last_read = spec, began
        ours = spec.get("holderIdentity") == HOLDER
        owners = _owners(lease) if lease and ours else {}
        if (self._wanted | self._in_use) - owners.get(self._member, frozenset()):
            self._evicted, self._leads_until = True, 0.0
            return False
        if ours:
            self._seen = spec, began  # If the Lease is deleted, its holders have yet to notice.
        elif not self._expired(spec):
            return False
        alive, dead = await self._members(owners)
        after = self._rebalanced(owners, alive)
        if after != owners or (self._wanted and began > self._renewed_after + _RENEW_SECONDS):
            began, claim = time.monotonic(), {"holderIdentity": HOLDER, **_renewal(_SHARED_SECONDS)}
            if lease:
                await self._write(lease, claim, _record(after))
            else:
                await self._client.create(
                    self._manifest({"name": self.name, "annotations": _record(after)}, claim)
                )
            self._renewed_after = began
            with self._lock:
                self._surplus &= after.get(self._member, frozenset())
                self._wanted = after.get(self._member, frozenset()) - self._surplus
        for member in dead:
            await self._client.delete(LEASE, self._lease_of(member), self._namespace)
        return True

    def _rebalanced(self, owners: Owners, alive: set[str]) -> Owners:
        """A replica changes only its own entry, and drops those of the dead."""
        owned, share = owners.get(self._member, frozenset()), fair_share(self._member, alive)
        with self._lock:
            # A shard that is being given up is never taken back, since its release may be on its way.
            self._wanted = frozenset(sorted(owned - self._surplus)[:share])
            self._surplus = owned - self._wanted
            kept = self._wanted | (self._surplus & self._in_use)
        living = {member: shards for member, shards in owners.items() if member in alive}
        self._rounds += 1
        gathering = not living and self._rounds <= _GATHERING_ROUNDS
        free = [] if gathering else sorted(set(range(SHARDS)).difference(*living.values()))
        living[self._member] = kept.union(free[: share - len(self._wanted)])
        return {member: shards for member, shards in living.items() if shards}

    async def _members(self, owners: Owners) -> tuple[set[str], set[str]]:
        """The living and the dead. It uses our own clock, since theirs may differ."""
        asked = time.monotonic()
        leases = await self._client.list(LEASE, self._namespace, labels=f"{MEMBER_OF}={self._group}")
        beats = dict.fromkeys(owners, "")
        beats |= {
            each["metadata"]["name"].rpartition(".")[2]: each["metadata"]["resourceVersion"]
            for each in leases
        }
        self._heard = {
            member: heard
            if (heard := self._heard.get(member)) and heard[0] == beat
            else (beat, time.monotonic())
            for member, beat in beats.items()
        }
        dead = {member for member, (_, since) in self._heard.items() if asked - since > self._timing.duration}
        return beats.keys() - dead | {self._member}, dead - {self._member}

    async def _release(self) -> bool:
        if self._dividing:
            self._dividing.cancel()
        # It is written even if we own nothing, so that a claim of ours that is still on its way conflicts.
        while lease := await self._client.get(LEASE, self.name, self._namespace):
            if lease["spec"].get("holderIdentity") != HOLDER:
                break
            others = {member: owned for member, owned in _owners(lease).items() if member != self._member}
            try:
                await self._write(
                    lease, _renewal(_SHARED_SECONDS) if others else {"holderIdentity": None}, _record(others)
                )
                break
            except ApiError as error:
                if error.code != 409:
                    raise
        await self._client.delete(LEASE, self._lease_of(self._member), self._namespace)
        return True

    def _lease_of(self, member: str) -> str:
        return f"{self.name}.member.{member}"


def _owners(lease: Object) -> Owners:
    try:
        return msgspec.json.decode(lease["metadata"]["annotations"][OWNERS], type=_OwnerRecord).owners
    except (KeyError, msgspec.DecodeError, RecursionError):
        raise UserError(f"this release cannot read its annotation {OWNERS}. Delete the Lease.") from None


def _record(owners: Owners) -> dict[str, str]:
    return {OWNERS: msgspec.json.encode(_OwnerRecord(1, owners), order="sorted").decode()}


def _renewal(seconds: int) -> Object:
    return {"leaseDurationSeconds": seconds, "renewTime": timestamp(datetime.now(UTC), micro=True)}
