"""Takes one attempt from its inputs to its outcome, which may come from the cache."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.runner.cache import lookup
from trimtab.workflow.runner.cache.inputs import Unread
from trimtab.workflow.runner.cache.key import Key
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.context import Listener, RunContext, Stop, Stopped
from trimtab.workflow.runner.failures import FAILURES, after_success, printable
from trimtab.workflow.store.backends.backend import CHUNK
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import Damaged
from trimtab.workflow.store.workspace import Workspace


class AttemptRunner(Struct, kw_only=True):
    part: Part
    listener: Listener
    stop: Stop
    unread: Unread
    use_cache: bool = True
    # Variables that only the caller can know, such as which GPUs are the task's.
    granted: Mapping[str, str] = {}

    def workspace(self, context: RunContext) -> Workspace:
        scanner = Scanner(context.root, context.digests, self._meter)
        store, notify = context.store, self.listener.notice
        return Workspace(scanner, store, context.scratch, context.replaced, notify, context.provenance)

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

    def run(self, context: RunContext, target: RunContext) -> TaskOutcome:
        """Runs in the folder of `context`. The outputs go to that of `target`, which may be the same."""
        part, workspace = self.part, self.workspace(context)
        target_workspace = workspace if target is context else self.workspace(target)
        for location in part.inputs:
            if location.url:
                context.urls.fetch(workspace, location.path, location.url)
        key = Key(part, context.platform, workspace.scanner, self.unread)
        context.reads.declared(key.declared)
        state = CurrentState(part, context, workspace.scanner, self.unread)
        found = lookup.look_up(key, state, use_cache=self.use_cache)
        if part.earlier and found is part.earlier:
            with contextlib.suppress(Damaged):
                target_workspace.reuse(part.earlier, part.run)
                return part.earlier
            part.earlier = None
            found = lookup.look_up(key, state, use_cache=self.use_cache)
        if not part.approved:
            return TaskOutcome(state="waiting")
        if isinstance(found, TaskOutcome):
            try:
                target_workspace.reuse(found, part.run)
            except Damaged as error:
                found = str(error).rstrip(".")
            else:
                self._publish(target, target_workspace)
                lookup.remember(key, state, found.key or "")
                return found
        if not part.task.steps:
            context.tracers.prepare()
        # Imported late, so that a fully cached run does not load it.
        from trimtab.workflow.runner.launch import Launcher

        self.listener.launching(found)
        outcome = Launcher(key, state, context, workspace, self.listener, self.stop).run(self.granted)
        outcome.miss = printable(outcome.miss or found)
        if outcome.state != "succeeded":
            return outcome
        try:
            for path, artifact in () if target is context else outcome.outputs.items():
                target_workspace.restore(path, artifact, self.part.run)
            self._publish(target, target_workspace)
        except FAILURES as error:
            return after_success(outcome, error, context)
        return outcome

    def _publish(self, target: RunContext, target_workspace: Workspace) -> None:
        for output in self.part.outputs:
            if output.url:
                target.urls.publish(target_workspace.scanner, output.path, output.url)
