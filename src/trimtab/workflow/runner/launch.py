"""Runs a part that was not in the cache: clears its outputs, runs its scripts, and stores what they made."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Mapping

from trimtab.workflow.core.records import Outcome
from trimtab.workflow.runner import commands, observation, results
from trimtab.workflow.runner.cache import facts, lookup, resuming
from trimtab.workflow.runner.cache.facts import Fact
from trimtab.workflow.runner.cache.key import Key, listed
from trimtab.workflow.runner.cache.record import Reads
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.checkpoint import Checkpoint
from trimtab.workflow.runner.context import Listener, Stop, Stopped
from trimtab.workflow.runner.execution import execute
from trimtab.workflow.runner.failures import FAILURES, after_success
from trimtab.workflow.runner.masking import Masker
from trimtab.workflow.runner.observation import Observation
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.watch import NeedsSetuid, Unobservable
from trimtab.workflow.runner.outputs import Outputs
from trimtab.workflow.spec import values
from trimtab.workflow.spec.diagnostics import quote
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.provenance import Stored
from trimtab.workflow.store.store import CacheEntry, entry_path
from trimtab.workflow.store.tree import join
from trimtab.workflow.store.workspace import Workspace

_upstream_lock = threading.Lock()
_WHOLE_FOLDER = "So the cache's key covers the whole folder, the installed packages and the environment"
_UNHOOKED = (
    "a Python ran with -I, -E, -S or another PYTHONPATH, so any change to the environment is a miss. "
    'If your script sets PYTHONPATH, set it under "env" instead'
)


class Launch:
    def __init__(self, key: Key, state: State, work: Workspace, listener: Listener, stop: Stop) -> None:
        self._key, self._state, self._work, self._listener, self._stop = key, state, work, listener, stop
        self._part, self._site = state.part, state.site
        self._checkpoint = Checkpoint(key, state, work, listener.notice)
        self._results = f"{self._site.scratch}/{os.urandom(8).hex()}.results"
        self._outputs = Outputs(state, work, self._checkpoint)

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
        own = [*self._outputs.spellings(), self._checkpoint.folder]
        while True:
            self._outputs.clear()
            observed = Observation(key, state, self._checkpoint, own, why)
            try:
                return self._run_scripts(observed, environment), observed
            except Unobservable as error:
                why = str(error)
                if isinstance(error, NeedsSetuid):
                    self._listener.notice(f"{why}. It starts again, and its reads are not observed")
                    observation.remember_setuid(key, state, why)
                    self._outputs.mark_unfinished(observed.trace)
                    disk.remove(self._results)

    def _run_scripts(self, observed: Observation, environment: dict[str, str]) -> Outcome:
        part, site = self._part, self._site
        if part.task.steps:
            planned = commands.steps(part.task, environment, self._listener)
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
            self._outputs.note_links(observed.trace)

    def _collect(self, outcome: Outcome, observed: Observation) -> None:
        part, key, site, places = self._part, self._key, self._site, self._outputs.places
        self._outputs.restore_links()
        if missing := [quote(path) for path, place in places.items() if not os.path.lexists(place)]:
            raise BadValue(f'it did not write its output {listed(missing)}. Write it, or mend "outputs"')
        outcome.results = results.read(self._results, site.secrets)
        results.check_steering(outcome.results, part.task.steering)
        outcome.fingerprint, outcome.stamp = key.fingerprint, os.urandom(16).hex()
        is_seen = observed.saw_all_writes(places.values())
        strangers = self._outputs.strangers(observed.trace) if is_seen else {}
        reads, outcome.miss = self._judge(observed, strangers) if not part.task.steps else (None, None)
        outcome.image = site.image(wait=False)
        if reads is None or key.uncached or outcome.miss or not site.is_shared:
            outcome.outputs = self._work.save(places, run=part.run)
            for path, files in strangers.items():
                # If the task wrote none of it, it had another program do so, and the output is its own.
                if len(files) < sum(1 for _ in disk.files_in(places[path])):
                    self._work.provenance.note(path, Stored(part.run, outcome.outputs[path], files))
            outcome.reads = resuming.keep(reads, site) if reads else None
            return
        name = lookup.entry_name(key, reads, outcome.image)
        outcome.outputs = self._work.save(places, [entry_path(name)], part.run)
        # Before publishing, so that a refused upload does not cost the work.
        entry = CacheEntry(part.run, outcome.outputs, outcome.results, reads.encode(), outcome.image)
        site.store.remember(name, entry)
        lookup.remember(key, self._state, name)
        outcome.key, outcome.stamp = name, name[-32:]

    def _judge(self, observed: Observation, strangers: dict[str, list[str]]) -> tuple[Reads, str | None]:
        """What it used, and why a task that may be cached is not cached this time."""
        key, site, checkpoint = self._key, self._site, self._checkpoint
        usage = observed.usage(exact=not key.uncached and not checkpoint.mixed)
        checkpoint.complete(usage)
        side_files = self._note_side_files(usage)
        why = None
        if key.uncached:
            self._warn_of_order(observed)
        elif checkpoint.mixed:
            why = f"it went on from a checkpoint, and {checkpoint.mixed}"
        else:
            usage.edited += key.changed_since()
            foreign = [join(path, below) for path, files in strangers.items() for below in files]
            why = usage.obstacle() or (
                f"something other than the task wrote {listed(foreign)}" if foreign else None
            )
            if not why and site.machine.is_pod and site.is_shared and not site.image(wait=True):
                why = "its pod did not learn which image it runs"
            self._explain(observed, why)
        reads = Reads.of(usage.values, self._state, key.secret, observed.unobserved)
        reads.side_files = [] if key.uncached else side_files
        return reads, why

    def _note_side_files(self, usage: Usage) -> list[str]:
        known, task, written = self._site.side_files, self._part.task.name, usage.side_files()
        for path, writer in list(known.note_reads(task, usage.opened()))[:1]:
            fix = f'Add it to the "outputs" of {writer}'
            self._listener.notice(
                f"warning: it read {listed([path])}, which a hit of {writer} does not restore. {fix}"
            )
        if not self._key.uncached:
            known.note_writes(task, written)
            for fact in (Fact(facts.FILE, path) for path in written if known.is_shared(path)):
                usage.values[fact.label] = self._state.value(fact)
        return written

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
            self._outputs.restore_links()
            if checkpoint.exists():
                observed.note_checkpoint()
            if outcome.state == "failed":
                self._warn_of_order(observed)
        disk.remove_if_empty([checkpoint.folder])
        if not self._site.is_fresh:
            # What a script wrote before it exited with 0 may be whole, so it is kept as the user's own.
            self._outputs.mark_unfinished(observed.trace, only_checkpoints=outcome.exit_code == 0)
            return
        checkpoint.keep_outputs()
        for path, kept in () if self._site.machine.is_pod else self._outputs.rescue():
            self._listener.notice(f"what it wrote to {path} is kept in {os.path.relpath(kept)}")
