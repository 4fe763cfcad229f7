"""Runs a part that was not in the cache: clears its outputs, runs its scripts, and stores what they made."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Mapping

from trimtab.workflow.records import Outcome
from trimtab.workflow.runner import commands, observation, results
from trimtab.workflow.runner.cache import lookup, resuming
from trimtab.workflow.runner.cache.key import Key, listed
from trimtab.workflow.runner.cache.record import Reads
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.runner.checkpoint import Checkpoint
from trimtab.workflow.runner.execution import execute
from trimtab.workflow.runner.failures import FAILURES, after_success
from trimtab.workflow.runner.masking import Masker
from trimtab.workflow.runner.observation import Observation
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.runner.observe.watch import NeedsSetuid, Unobservable
from trimtab.workflow.runner.site import Listener, Stop, Stopped
from trimtab.workflow.spec import values
from trimtab.workflow.spec.problems import quote
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store import disk
from trimtab.workflow.store.clearing import UNFINISHED, free_name
from trimtab.workflow.store.provenance import Unfinished
from trimtab.workflow.store.store import CacheEntry, entry_path
from trimtab.workflow.store.workspace import Workspace

_upstream_lock = threading.Lock()
_WHOLE_FOLDER = "So the cache's key covers the whole folder, the installed packages and the environment"
_UNHOOKED = (
    "a Python ran with its own PYTHONPATH, or with -I, -E or -S, so every variable and every new file beside "
    'its modules counts for the cache. To narrow that, set PYTHONPATH under "env"'
)


class Launch:
    def __init__(self, key: Key, state: State, work: Workspace, listener: Listener, stop: Stop) -> None:
        self._key, self._state, self._work, self._listener, self._stop = key, state, work, listener, stop
        self._part, self._site = state.part, state.site
        self._checkpoint = Checkpoint(key, state, work, listener.notice)
        self._results = f"{self._site.scratch}/{os.urandom(8).hex()}.results"
        # Each output's full path, which is elsewhere if the output is the user's link.
        self._places = {
            output.path: os.path.abspath(work.full_path(output.path)) for output in self._part.outputs
        }
        self._links = {p: os.readlink(state.full(p)) for p, at in self._places.items() if at != state.full(p)}

    def run(self, granted: Mapping[str, str]) -> Outcome:
        files = {
            values.RESULTS: self._results,
            values.CHECKPOINT: self._checkpoint.folder,
            values.UPSTREAM: self._upstream(),
        }
        given = {**granted, **commands.variables(self._part, files)}
        environment = commands.environment(self._part, self._site, given)
        self._checkpoint.begin()
        self._listener.saving_to(self._checkpoint.note, self._checkpoint.places())
        try:
            outcome, observed = self._execute(environment)
            self._listener.ended(outcome.exit_code)
            if outcome.state == "succeeded":
                try:
                    self._collect(outcome, observed)
                except FAILURES as error:
                    outcome = after_success(outcome, error, self._site)
            self._checkpoint.remove() if outcome.state == "succeeded" else self._leave(outcome, observed)
            return outcome
        finally:
            # It may hold a secret.
            disk.remove(self._results)

    def _upstream(self) -> str:
        """One file serves all that need the same tasks, since it may be large."""
        needs = hashlib.sha256(" ".join(self._part.needs).encode()).hexdigest()
        path = f"{self._site.scratch}/upstream-{needs[:32]}.json"
        with _upstream_lock:
            if not os.path.exists(path):
                disk.write_whole(path, [bytes(self._part.upstream)], 0o444)
        return path

    def _execute(self, environment: dict[str, str]) -> tuple[Outcome, Observation]:
        part, key, state = self._part, self._key, self._state
        why = "it is a Roiergasias task" if part.task.steps else observation.why_unobserved(key, state)
        logical = [state.full(path) for path in self._places]
        own = [*logical, *self._places.values(), *map(os.path.realpath, logical), self._checkpoint.folder]
        while True:
            for path, place in self._places.items():
                if path not in self._checkpoint.outputs:
                    self._work.clear(path)
                os.makedirs(os.path.dirname(place), exist_ok=True)
            observed = Observation(key, state, self._checkpoint, own, why)
            try:
                return self._run_scripts(observed, environment), observed
            except Unobservable as error:
                why = str(error)
                if isinstance(error, NeedsSetuid):
                    self._listener.notice(f"{why}. It starts again, and its reads are not observed")
                    observation.remember_setuid(key, state, why)
                    self._mark_unfinished(observed.trace)
                    disk.remove(self._results)

    def _run_scripts(self, observed: Observation, environment: dict[str, str]) -> Outcome:
        part, site = self._part, self._site
        if part.task.steps:
            planned = commands.steps(part, environment, self._listener)
        else:
            planned = commands.scripts(
                part, site.root, observed.environment(environment), f"{self._results}.script"
            )
        masker, began = Masker(site.secrets.values()), time.monotonic()
        try:
            outcome = execute(part.task, planned, self._results, masker, self._listener, self._stop, observed)
            outcome.seconds = round(time.monotonic() - began, 3)
            return outcome
        finally:
            if observed.watch:
                observed.watch.finish()
            site.machine.forget()
            self._note_links(observed.trace)

    def _note_links(self, trace: Trace) -> None:
        inside = f"{self._site.root}/"
        made = [
            path for path, how in trace.uses.items() if how & events.MAKE_LINK and path.startswith(inside)
        ]
        for full in filter(os.path.islink, {*made, *(inside + path for path in self._places)}):
            if self._links.get(path := full.removeprefix(inside)) != os.readlink(full):
                self._work.provenance.note_link(path, os.readlink(full))

    def _restore_links(self) -> None:
        """A script that starts with `rm -rf models` removes the user's link, and writes a real folder."""
        for path, target in self._links.items():
            if not os.path.islink(full := self._state.full(path)):
                if os.path.lexists(full):
                    disk.merge(full, self._places[path])
                os.symlink(target, full)
                self._work.provenance.trust_link(path, full)

    def _collect(self, outcome: Outcome, observed: Observation) -> None:
        part, key, site = self._part, self._key, self._site
        self._restore_links()
        if missing := [quote(path) for path, place in self._places.items() if not os.path.lexists(place)]:
            raise BadValue(f'it did not write its output {listed(missing)}. Write it, or mend "outputs"')
        outcome.results = results.read(self._results, site.secrets)
        results.check_steering(outcome.results, part.task.steering)
        outcome.fingerprint, outcome.stamp = key.fingerprint, os.urandom(16).hex()
        reads, outcome.miss = self._judge(observed) if not part.task.steps else (None, None)
        outcome.image = site.image(wait=False)
        if reads is None or key.uncached or outcome.miss or not site.is_shared:
            outcome.outputs = self._work.save(self._places, run=part.run)
            outcome.reads = resuming.keep(reads, site) if reads else None
            return
        name = lookup.entry_name(key, reads, outcome.image)
        outcome.outputs = self._work.save(self._places, [entry_path(name)], part.run)
        # Before publishing, so that a refused upload does not cost the work.
        entry = CacheEntry(part.run, outcome.outputs, outcome.results, reads.encode(), outcome.image)
        site.store.remember(name, entry)
        lookup.remember(key, self._state, name)
        outcome.key, outcome.stamp = name, name[-32:]

    def _judge(self, observed: Observation) -> tuple[Reads, str | None]:
        """What it used, and why a task that may be cached is not cached this time."""
        key, site, checkpoint = self._key, self._site, self._checkpoint
        usage = observed.usage(exact=not key.uncached and not checkpoint.mixed)
        checkpoint.complete(usage)
        why = None
        if key.uncached:
            self._warn_of_order(observed)
        elif checkpoint.mixed:
            why = f"it went on from a checkpoint, and {checkpoint.mixed}"
        else:
            usage.edited += key.changed_since()
            why = usage.obstacle()
            if not why and site.machine.is_pod and site.is_shared and not site.image(wait=True):
                why = "its pod did not learn which image it runs"
            self._explain(observed, why)
        return Reads.of(usage.values, self._state, key.secret, observed.unobserved), why

    def _warn_of_order(self, observed: Observation) -> None:
        if advice := observed.advice_on_order():
            self._listener.notice(f"warning: {advice}")

    def _explain(self, observed: Observation, why: str | None) -> None:
        if why:
            mode = f"{observed.unobserved}, and " if observed.unobserved else ""
            self._listener.notice(f"its result is not cached: {mode}{why}")
            return
        text = f"{observed.unobserved}. {_WHOLE_FOLDER}" if observed.unobserved else None
        text = text or (_UNHOOKED if observed.trace.told[events.UNHOOKED] else None)
        if text and text not in self._site.machine.said:
            self._site.machine.said.add(text)
            self._listener.notice(text)

    def _leave(self, outcome: Outcome, observed: Observation) -> None:
        """Keeps what an attempt that did not succeed has made."""
        checkpoint = self._checkpoint
        with contextlib.suppress(OSError, Stopped):
            self._restore_links()
            if checkpoint.exists():
                observed.note_checkpoint()
            if outcome.state == "failed":
                self._warn_of_order(observed)
        disk.remove_if_empty([checkpoint.folder])
        if not self._site.is_fresh:
            # What a script wrote before it exited with 0 may be whole, so it is kept as the user's own.
            return self._mark_unfinished(observed.trace, only_checkpoints=outcome.exit_code == 0)
        checkpoint.keep_outputs()
        for path, place in self._places.items() if not self._site.machine.is_pod else ():
            if disk.has_content(place):
                disk.move(
                    place, kept := free_name(f"{os.path.dirname(self._site.checkpoints)}/{UNFINISHED}", path)
                )
                self._listener.notice(f"what it wrote to {path} is kept in {os.path.relpath(kept)}")
        return None

    def _mark_unfinished(self, trace: Trace, only_checkpoints: bool = False) -> None:
        """Notes which files the task wrote. Any other file in its outputs is the user's."""
        for path, place in self._places.items():
            waiting = self._checkpoint.waiting if path in self._checkpoint.outputs else None
            if waiting or not only_checkpoints:
                files = self._written(trace, path, place, bool(waiting)) if trace.uses else None
                self._work.provenance.note(path, Unfinished(self._part.run, files, waiting))

    def _written(self, trace: Trace, path: str, place: str, with_older: bool) -> dict[str, str]:
        tops, found = {place, self._state.full(path), os.path.realpath(place)}, {}
        users = self._checkpoint.users_files.get(path, ())
        for below, status in disk.files_in(place):
            is_older = with_older and status.st_ctime_ns <= trace.began and below not in users
            if is_older or any(trace.wrote(os.path.join(top, below).rstrip("/")) for top in tops):
                found[below] = disk.signature(status)
        return found
