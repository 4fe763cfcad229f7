"""Takes one part from its inputs to its outcome."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from trimtab.workflow.core.records import Outcome
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.runner.cache import lookup
from trimtab.workflow.runner.cache.key import Key
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.runner.context import Listener, Site, Stop, Stopped
from trimtab.workflow.runner.failures import FAILURES, after_success, printable
from trimtab.workflow.runner.inputs import Unread
from trimtab.workflow.store.backends.backend import CHUNK
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import Damaged
from trimtab.workflow.store.workspace import Workspace


class Attempt(Struct, kw_only=True):
    part: Part
    listener: Listener
    stop: Stop
    unread: Unread
    use_cache: bool = True
    # Variables that only the caller can know, such as which GPUs are the task's.
    granted: Mapping[str, str] = {}

    def workspace(self, site: Site) -> Workspace:
        scanner = Scanner(site.root, site.digests, self._meter)
        return Workspace(
            scanner, site.store, site.scratch, site.replaced, self.listener.notice, site.provenance
        )

    def _meter(self, label: str, size: int, chunks: Iterable[bytes]) -> Iterable[bytes]:
        if self.stop.asked:
            raise Stopped
        return self._measure(label, size, chunks) if size > CHUNK or not size else chunks

    def _measure(self, label: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
        done = 0
        for chunk in chunks:
            if self.stop.asked:
                raise Stopped
            yield chunk
            done += len(chunk)
            self.listener.transferred(label, done, size)

    def run(self, site: Site, home: Site) -> Outcome:
        """Runs in `site`. The outputs end up in `home`, which may be the same."""
        part, work = self.part, self.workspace(site)
        kept = work if home is site else self.workspace(home)
        for location in part.inputs:
            if location.url:
                site.urls.fetch(work, location.path, location.url)
        key = Key(part, site.platform, work.scanner, self.unread)
        state = State(part, site, work.scanner, self.unread)
        found = lookup.look_up(key, state, use_cache=self.use_cache)
        if part.earlier and found is part.earlier:
            with contextlib.suppress(Damaged):
                kept.reuse(part.earlier, part.run)
                return part.earlier
            part.earlier = None
            found = lookup.look_up(key, state, use_cache=self.use_cache)
        if not part.approved:
            return Outcome(state="waiting")
        if isinstance(found, Outcome):
            try:
                kept.reuse(found, part.run)
            except Damaged as error:
                found = str(error).rstrip(".")
            else:
                self._publish(home, kept)
                lookup.remember(key, state, found.key or "")
                return found
        if not part.task.steps:
            site.tracers.prepare()
        # A run that finds everything cached never loads this.
        from trimtab.workflow.runner.launch import Launch

        self.listener.launching(found)
        outcome = Launch(key, state, work, self.listener, self.stop).run(self.granted)
        outcome.miss = printable(outcome.miss or found)
        if outcome.state == "succeeded":
            return self._deliver(outcome, site, home, kept)
        return outcome

    def _deliver(self, outcome: Outcome, site: Site, home: Site, kept: Workspace) -> Outcome:
        try:
            for path, artifact in () if home is site else outcome.outputs.items():
                kept.restore(path, artifact, self.part.run)
            self._publish(home, kept)
        except FAILURES as error:
            return after_success(outcome, error, site)
        return outcome

    def _publish(self, home: Site, kept: Workspace) -> None:
        for output in self.part.outputs:
            if output.url:
                home.urls.publish(kept.scanner, output.path, output.url)
