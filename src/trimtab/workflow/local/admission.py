"""Decides whether a task may start, given what all runs on this machine hold and wait for. It does no I/O."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

# From the scarcest. A waiting task keeps later ones from what it lacks, and from whatever comes before that.
_ORDER = ("gpu", "memory", "cpu")


class MachineSize(NamedTuple):
    millicores: int
    memory: int


class Ticket(Struct, kw_only=True, omit_defaults=True):
    """An attempt that has missed the cache."""

    task: str
    # By the machine's monotonic clock. It gives the order, and names the ticket.
    since: int
    started: float = 0.0
    # "checking" while it waits for another run that may be computing the same.
    stage: Literal["checking", "queued", "running"]
    # Identifies its store and its declared key, if its result can be cached.
    key: str | None = None
    millicores: int | None = None
    memory: int = 0
    gpus: int = 0
    # The devices that it may be given, and those that it was given.
    visible: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()


class PoolMember(Struct, kw_only=True, omit_defaults=True):
    run: str
    pid: int
    paused: bool = False
    tickets: list[Ticket] = []


class Obstacle(NamedTuple):
    resource: str
    # The runs that hold it, or are first in the queue for it.
    runs: list[str]


class Scheduler:
    def __init__(
        self, members: Iterable[PoolMember], size: MachineSize, is_idle: Callable[[PoolMember], bool]
    ) -> None:
        self._size, self._is_idle = size, is_idle
        tickets = sorted(((t, m) for m in members for t in m.tickets), key=lambda pair: pair[0].since)
        self._running = [pair for pair in tickets if pair[0].stage == "running"]
        self._queued = [pair for pair in tickets if pair[0].stage == "queued" and not pair[1].paused]

    def obstacle(self, ticket: Ticket, member: PoolMember) -> Obstacle | None:
        if lacking := self._lacking(ticket, member):
            return lacking
        for earlier, owner in self._queued:
            if earlier.since >= ticket.since:
                break
            if contested := [r for r in _ORDER if self._compete(r, ticket, earlier, owner is member)]:
                lacks = self._lacking(earlier, owner)
                if not lacks or _ORDER.index(contested[0]) <= _ORDER.index(lacks.resource):
                    return Obstacle(contested[0], [owner.run])
        return None

    def free_devices(self, ticket: Ticket) -> tuple[str, ...]:
        lent = {device for other, _ in self._running for device in other.devices}
        return tuple(device for device in ticket.visible if device not in lent)[: ticket.gpus]

    def _lacking(self, ticket: Ticket, member: PoolMember) -> Obstacle | None:
        for resource in _ORDER:
            rivals = [(t, m) for t, m in self._running if self._compete(resource, ticket, t, m is member)]
            if resource == "gpu":
                is_short = len(self.free_devices(ticket)) < ticket.gpus
            elif resource == "memory":
                is_short = ticket.memory + sum(t.memory for t, _ in rivals) > self._size.memory
            else:
                rivals = [(t, m) for t, m in rivals if not m.paused]
                if is_short := self._exceeds_cpu(ticket, rivals):
                    # Only now, since it takes time to measure.
                    rivals = [(t, m) for t, m in rivals if self._has_asked(t) or not self._is_idle(m)]
                    is_short = self._exceeds_cpu(ticket, rivals)
            if rivals and is_short:
                return Obstacle(resource, list(dict.fromkeys(m.run for _, m in rivals)))
        return None

    def _exceeds_cpu(self, ticket: Ticket, rivals: list[tuple[Ticket, PoolMember]]) -> bool:
        return self._cpu(ticket) + sum(self._cpu(other) for other, _ in rivals) > self._size.millicores

    def _compete(self, resource: str, one: Ticket, other: Ticket, same_run: bool) -> bool:
        if resource == "gpu":
            return not set(one.visible).isdisjoint(other.visible)
        if resource == "memory":
            return bool(one.memory and other.memory)
        # Within a run, only -j limits the tasks that ask for no cpu.
        counts = not same_run or (self._has_asked(one) and self._has_asked(other))
        return counts and bool(self._cpu(one) and self._cpu(other))

    def _has_asked(self, ticket: Ticket) -> bool:
        return ticket.millicores is not None or ticket.memory > self._size.memory

    def _cpu(self, ticket: Ticket) -> int:
        """A task that is too large for the machine takes all of it."""
        if ticket.memory > self._size.memory:
            return self._size.millicores
        return ticket.millicores if ticket.millicores is not None else 0 if ticket.gpus else 1000
