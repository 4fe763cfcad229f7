"""Decides how an attempt is observed, and gathers what it used, with a tracer or without one."""

import contextlib
import functools
import os
import re
import stat
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from trimtab.workflow.runner.cache import data_sets, dependencies, libraries, traced
from trimtab.workflow.runner.cache.key import Key
from trimtab.workflow.runner.cache.record import UsageRecord
from trimtab.workflow.runner.cache.state import CurrentState, Waiters
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.checkpoint import Checkpoint
from trimtab.workflow.runner.context import Stopped
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.session import NeedsSetuid, TraceSession
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.runner.observe.tracers import Tracers

if TYPE_CHECKING:
    from trimtab.workflow.runner.cache.unobserved import FolderScan

# A word that could name a program: a name with no dot, or a full path.
_PROGRAM = r"(?:^|[\s;&|(`])(/[\w./-]+|[a-z][\w-]*(?![\w./-]))"
# Without a tracer: how often to look for a first save, and then how often to rewrite its metadata.
_POLL_SECONDS, _RENEW_SECONDS = 0.05, 30.0
# How often a task shows its reads to the runs that wait for it. The pause is also this many times the cost.
_SHOW_SECONDS, _SHOW_SPACING = 0.2, 10


class Observation:
    def __init__(
        self, key: Key, state: CurrentState, checkpoint: Checkpoint, own: list[str], tracers: Tracers | str
    ) -> None:
        """If the attempt cannot be traced, `tracers` is the reason why."""
        self._key, self._state, self._checkpoint, self._own = key, state, checkpoint, own
        self.unobserved = tracers if isinstance(tracers, str) else None
        self.session: TraceSession | None = None
        self._next_poll, self._next_showing = 0.0, time.monotonic() + _SHOW_SECONDS
        self._shown: object = None
        work = state.context.work
        self._before: FolderScan | None = None
        if isinstance(tracers, Tracers):
            places = checkpoint.places().values()
            saves = {*places, *map(os.path.realpath, places), *map(state.full, checkpoint.outputs)}
            self.session = TraceSession(
                tracers,
                state.versioned_volumes,
                state.machine.libraries(state.context.root),
                saves,
                self.write_checkpoint_metadata,
                self._prepare_record,
                [work.mirror] if work else [],
            )
        else:
            if work and state.context.root == work.root:
                work.separate_all()
            self._before = None if key.uncached else self._scan()
        # `reads` is the trace that the last usage came from. Without a tracer it holds a scan of the folder.
        self.trace = self.reads = self.session.trace if self.session else Trace()

    def environment(self, given: dict[str, str]) -> dict[str, str]:
        """Adds the hook to PYTHONPATH, unless that would override a default that the script gives it."""
        scripts, work = self._state.part.task.scripts, self._state.context.work
        given = work.environment(given) if work else given
        if not (self.session or work) or any(
            re.search(r"\$\{PYTHONPATH:?[-=][^}]", script) for script in scripts
        ):
            return given
        hook = (self.session.tracers if self.session else Tracers(self._state.context.scratch)).hook_folder()
        return given | {"PYTHONPATH": ":".join(filter(None, (hook, given.get("PYTHONPATH"))))}

    def _prepare_record(self, read: list[str]) -> None:
        libraries.load_early(self.trace, self._state)
        if not self._key.uncached:
            with contextlib.suppress(Stopped):
                data_sets.hash_early(self._state, self.trace, read)

    def check_inputs(self) -> None:
        """Raises if the task read a file that is no longer as it was at the run's launch."""
        if not (work := self._state.context.work):
            return
        opened = [p for p, how in self.trace.uses.items() if how & events.OPENED and not how & events.CHANGES]
        # By its real path too, since the task may have reached the file through a link.
        real_folder = functools.cache(os.path.realpath)
        real = [f"{real_folder(os.path.dirname(p))}/{os.path.basename(p)}" for p in opened if work.holds(p)]
        links = [os.path.realpath(path) for path in real if os.path.islink(path)]
        work.check([*real, *links, *map(self._state.full, self._key.declared)])
        for path in opened:
            if (first := self.trace.first[path]) and stat.S_ISREG(first[0]) and not work.holds(path):
                work.check_original(path, first[1], first[2])

    def shared_writes(self) -> list[str]:
        """What the task wrote through a link of its work folder, where other runs may write too."""
        work, uses = self._state.context.work, self.trace.uses.items()
        written = (
            p for p, how in uses if how & (events.WRITE | events.REPLACE) and not how & events.MAKE_LINK
        )
        return work.shared_among(written, self._state.part.task.volumes) if work else []

    def _show_reads(self, waiters: Waiters) -> None:
        if self.session:
            self.session.ask_for_report()
        seen = (len(self.trace.uses), *map(len, self.trace.reported.values()))
        if seen != self._shown:
            self._shown, usage = seen, self.usage(exact=False)
            reads = UsageRecord.of(usage.values, self._state, self._key.secret, self.unobserved)
            is_useless = self._checkpoint.mixed or usage.daemons or usage.rewritten or usage.unordered
            waiters.show("" if is_useless else reads.encode())

    def tick(self) -> None:
        if self._state.waiters and (began := time.monotonic()) >= self._next_showing:
            with contextlib.suppress(OSError):
                if self._state.waiters.are_waiting():
                    self._show_reads(self._state.waiters)
            self._next_showing = began + max(_SHOW_SECONDS, _SHOW_SPACING * (time.monotonic() - began))
        if not self.session and time.monotonic() >= self._next_poll:
            if exists := self._checkpoint.exists():
                self.write_checkpoint_metadata()
            self._next_poll = time.monotonic() + (_RENEW_SECONDS if exists else _POLL_SECONDS)

    def write_checkpoint_metadata(self) -> None:
        """A failure here must not end the task. Without metadata, a resumed result is just not cached."""
        try:
            usage = self.usage(exact=False)
            if self.session:
                _drop_late_probes(usage, self.trace, self._checkpoint)
            self._checkpoint.write_metadata(usage, self.unobserved)
        except (OSError, Stopped):
            pass

    def left_alone(self, folder: str) -> bool:
        """Whether it is certain that the task neither used the folder nor passed it to a daemon."""
        reported = self.trace.reported
        return bool(self.session) and not (
            folder in self.trace.uses or reported[events.DAEMON] or reported[events.UNSEEN]
        )

    def saw_all_writes(self, places: Iterable[str]) -> bool:
        hidden = tuple(f"{folder}/" for folder in self._state.versioned_volumes)
        is_hidden = hidden and any(f"{os.path.realpath(place)}/".startswith(hidden) for place in places)
        return bool(self.session) and not (self.trace.reported[events.UNSEEN] or is_hidden)

    def usage(self, *, exact: bool) -> Usage:
        usage = Usage(self._state, self._own, exact=exact)
        unseen = min(self.trace.reported[events.UNSEEN], default=None)
        if self.session and not (unseen and exact):
            traced.add_dependencies(usage, self.trace, self._key.declared)
            usage.unseen = usage.unseen or unseen
        else:
            self.unobserved = self.unobserved or f"{unseen}, which hides what it reads"
            self._add_unobserved(usage)
        return usage

    def _add_unobserved(self, usage: Usage) -> None:
        # Without a tracer each call needs an empty trace, since the scan is added to it.
        trace = self.trace if self.session else Trace(self.trace.began)
        self.reads = trace
        if usage.exact and self._before:
            self._before.add_dependencies(usage, trace, self._key.declared)
        else:
            self._scan().add_dependencies_afterwards(usage, trace, self._key.declared)

    def _scan(self) -> "FolderScan":
        from trimtab.workflow.runner.cache.unobserved import FolderScan

        return FolderScan(self._state)


def why_unobserved(key: Key, state: CurrentState) -> str | None:
    task, context = state.part.task, state.context
    match context.keys.items.get(_setuid_name(state)):
        case [str(scripts), str(why)] if scripts == key.summary()["its script"]:
            return why
    # Look for a setuid program now, because a restart would repeat the script's earlier lines.
    words = {word for script in task.scripts for word in re.findall(_PROGRAM, script)}
    programs = (context.machine.setuid_program(word, state.search_path) for word in words)
    program = next(filter(None, programs), None)
    return str(NeedsSetuid(program)) if program and not context.machine.is_pod else None


def remember_setuid(key: Key, state: CurrentState, why: str) -> None:
    state.context.keys.set(_setuid_name(state), [key.summary()["its script"], why])


def _setuid_name(state: CurrentState) -> str:
    return f"{state.part.task.name} setuid"


def _drop_late_probes(usage: Usage, trace: Trace, checkpoint: Checkpoint) -> None:
    """Drops missing files that the task first looked for after its last save. That save did not need them."""
    saves = tuple(f"{place}/" for place in checkpoint.places().values())
    late = []
    for path in reversed(trace.uses):
        if f"{path}/".startswith(saves) and trace.uses[path] & events.CHANGES:
            break
        late += [path] if trace.first[path] is None and not trace.uses[path] & events.CHANGES else []
    else:
        return
    for path in late:
        usage.values.pop(f"{dependencies.EXISTS} {usage.name_of(path)}", None)
