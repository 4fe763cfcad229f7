"""Decides how an attempt is observed, and gathers what it used, with a tracer or without one."""

import os
import re
import time
from collections.abc import Iterable

from trimtab.workflow.runner.cache import facts
from trimtab.workflow.runner.cache.facts import Fact
from trimtab.workflow.runner.cache.key import Key
from trimtab.workflow.runner.cache.ordering import advice_on_order
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.checkpoint import Checkpoint
from trimtab.workflow.runner.context import Stopped
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.runner.observe.watch import NeedsSetuid, Watch

# A larger file would hold up the task's output.
_HASHED_EARLY = 2**16
# A word that could name a program: a name with no dot, or a full path.
_PROGRAM = r"(?:^|[\s;&|(`])(/[\w./-]+|[a-z][\w-]*(?![\w./-]))"
# With no tracer to tell of a save, the checkpoint is looked at this often, and its note renewed this often.
_LOOK_SECONDS, _RENEW_SECONDS = 0.05, 30.0


class Observation:
    def __init__(
        self, key: Key, state: State, checkpoint: Checkpoint, own: list[str], why: str | None
    ) -> None:
        """`why` is the reason to do without a tracer."""
        self._key, self._state, self._checkpoint, self._own = key, state, checkpoint, own
        self.unobserved = why
        self.watch: Watch | None = None
        self._next_look = 0.0
        self._before = None
        if why is None:
            places = checkpoint.places().values()
            saves = {
                *places,
                *map(os.path.realpath, places),
                *(state.full(path) for path in checkpoint.outputs),
            }
            self.watch = Watch(
                state.site.tracers,
                _ignored(state),
                state.machine.libraries(state.site.root),
                saves,
                self.note_checkpoint,
                self._hash_early,
            )
        elif not key.uncached:
            from trimtab.workflow.runner.cache.unobserved import Reach

            self._before = Reach(state)
        self.trace = self.watch.trace if self.watch else Trace()

    def environment(self, given: dict[str, str]) -> dict[str, str]:
        """With the hook first on Python's path, unless the script would take that for the user's setting."""
        if not self.watch or any(
            re.search(r"\$\{PYTHONPATH:?[-=][^}]", s) for s in self._state.part.task.scripts
        ):
            return given
        hook = self._state.site.tracers.hook_folder()
        return given | {"PYTHONPATH": ":".join(filter(None, (hook, given.get("PYTHONPATH"))))}

    def _hash_early(self, reported: list[events.Event]) -> None:
        """On another core, this costs the run no time."""
        if self._key.uncached:
            return
        state, inside, hashed = self._state, self._state.full(""), self.trace.hashed
        for how, subject, first in reported:
            if how == events.READ and isinstance(first, tuple) and first[1] < _HASHED_EARLY:
                name = (path := os.fsdecode(subject)).removeprefix(inside)
                try:
                    now = os.stat(subject)
                    if now.st_ctime_ns == first[3] and (name != path or not state.machine.is_platform(path)):
                        hashed[path] = state.of_status(facts.FILE, name, now)
                except (OSError, Stopped):
                    continue

    def tick(self) -> None:
        if not self.watch and time.monotonic() >= self._next_look:
            if exists := self._checkpoint.exists():
                self.note_checkpoint()
            self._next_look = time.monotonic() + (_RENEW_SECONDS if exists else _LOOK_SECONDS)

    def note_checkpoint(self) -> None:
        """A failure here must not end the task. With no note, its result is only not cached."""
        try:
            usage = self.usage(exact=False)
            if self.watch:
                _drop_late_probes(usage, self.trace, self._checkpoint)
            self._checkpoint.write_note(usage, self.unobserved)
        except (OSError, Stopped):
            pass

    def saw_all_writes(self, places: Iterable[str]) -> bool:
        hidden = tuple(f"{folder}/" for folder in _ignored(self._state))
        is_hidden = hidden and any(f"{os.path.realpath(place)}/".startswith(hidden) for place in places)
        return bool(self.watch) and not (self.trace.told[events.UNSEEN] or is_hidden)

    def advice_on_order(self) -> str | None:
        """For a task that failed or is never cached. Only an output that it opened is worth a warning."""
        inside, writer_of = f"{self._state.site.root}/", self._state.unread.unordered_writer
        opened = (
            path for path, how in self.trace.uses.items() if how & events.READ and not how & events.CHANGES
        )
        found = (writer_of(path.removeprefix(inside)) for path in opened if path.startswith(inside))
        task, later = self._state.part.task.name, self._state.unread.comes_later
        unordered = {
            path: writer for path, writer in filter(None, found) if writer != task and not later(path)
        }
        return advice_on_order(unordered, self._state)

    def usage(self, *, exact: bool) -> Usage:
        """Unless it is `exact`, it serves a resume and not the cache."""
        trace = self.trace
        unseen = min(trace.told[events.UNSEEN], default=None)
        if self.watch and not (unseen and exact):
            usage = Usage(trace, self._state, self._key, self._own, exact=exact)
            usage.unseen = usage.unseen or unseen
            return usage
        from trimtab.workflow.runner.cache.unobserved import Reach

        self.unobserved = self.unobserved or f"{unseen}, which hides what it reads"
        reach = self._before if exact and self._before else Reach(self._state)
        changed = [] if reach is self._before else reach.changed_since(trace)
        reach.add_to(whole := trace if self.watch else Trace())
        usage = Usage(whole, self._state, self._key, self._own, exact=exact)
        for fact in reach.facts():
            usage.add(fact)
        usage.edited += changed
        if not exact:
            # Most likely these are its own logs, which may grow further before a crash.
            folders = {os.path.dirname(name) for name in changed}
            gone = {*((kind, name) for name in changed for kind in (facts.FILE, facts.STAMP))}
            gone |= {(facts.LIST, folder) for folder in folders}
            usage.values = {
                label: v for label, v in usage.values.items() if Fact.parse(label)[:2] not in gone
            }
        elif self._state.machine.is_pod and (mounts := self._foreign_mounts()):
            usage.unseen = f"{self.unobserved}, and it may have read {mounts[0]}"
        return usage

    def _foreign_mounts(self) -> list[str]:
        """Those that the task's `pod` or a webhook has added."""
        site = self._state.site
        known = tuple(f"{path}/" for path in (*site.internal, *_ignored(self._state)))
        return [
            mount for mount in site.machine.mounts if os.path.isdir(mount) and not mount.startswith(known)
        ]


def why_unobserved(key: Key, state: State) -> str | None:
    task, site = state.part.task, state.site
    if site.tracers.obstacle:
        return site.tracers.obstacle
    match site.keys.items.get(_setuid_name(state)):
        case [str(scripts), str(why)] if scripts == key.summary()["its script"]:
            return why
    # To find it out by trying would repeat what the script had done before that line.
    words = {word for script in task.scripts for word in re.findall(_PROGRAM, script)}
    program = next(
        filter(None, (site.machine.setuid_program(word, state.search_path) for word in words)), None
    )
    return str(NeedsSetuid(program)) if program and not site.machine.is_pod else None


def remember_setuid(key: Key, state: State, why: str) -> None:
    state.site.keys.set(_setuid_name(state), [key.summary()["its script"], why])


def _setuid_name(state: State) -> str:
    return f"{state.part.task.name} setuid"


def _ignored(state: State) -> list[str]:
    """A volume's version stands for all that is in it."""
    links = [
        state.full(path) for path, volume in state.part.task.volumes.items() if volume.version is not None
    ]
    targets = [
        real
        for link in links
        if not f"{state.site.root}/".startswith(f"{(real := os.path.realpath(link)).rstrip('/')}/")
    ]
    return [*links, *targets]


def _drop_late_probes(usage: Usage, trace: Trace, checkpoint: Checkpoint) -> None:
    """A file that it first missed after its last save, and perhaps failed for, has no part in that save."""
    saves = tuple(f"{place}/" for place in checkpoint.places().values())
    late = []
    for path in reversed(trace.uses):
        if f"{path}/".startswith(saves) and trace.uses[path] & events.CHANGES:
            break
        late += [path] if trace.first[path] is None and not trace.uses[path] & events.CHANGES else []
    else:
        return
    for path in late:
        usage.values.pop(f"{facts.EXISTS} {usage.name_of(path)}", None)
