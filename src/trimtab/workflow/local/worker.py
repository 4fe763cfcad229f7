"""Runs parts in the workflow's folder, or each in a fresh one, and keeps their logs."""

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Mapping
from typing import BinaryIO

from msgspec import Struct, field

from trimtab.workflow.core.events import RunObserver
from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.watchdog import Watchdog
from trimtab.workflow.runner import sandbox
from trimtab.workflow.runner.attempt import AttemptRunner
from trimtab.workflow.runner.cache import inputs
from trimtab.workflow.runner.context import Listener, RunContext
from trimtab.workflow.runner.failures import FAILURES, failure
from trimtab.workflow.spec import paths
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.tree import Tree


class Reporter(Listener):
    """Receives one attempt's events, writes its log, and passes them to the observer."""

    def __init__(self, part: Part, run: RunFolder, observer: RunObserver, watchdog: Watchdog) -> None:
        self._part, self._run, self._observer, self._watchdog = part, run, observer, watchdog
        self._sessions: list[int] = []
        self._log: BinaryIO | None = None
        self._log_is_full = False

    def launching(self, miss: str | None) -> None:
        self._watchdog.start()
        self._observer.launching(self._part.name, self._part.attempt, miss)

    def spawned(self, process: int, command: str) -> None:
        self._sessions.append(process)
        self._watchdog.tell(process)
        self._observer.command(self._part.name, command)

    def output(self, data: bytes) -> None:
        try:
            if self._log is None and not self._log_is_full:
                self._run.logs.mkdir(exist_ok=True)
                self._log = self._run.log(self._part.name, self._part.attempt).open("wb", buffering=0)
            if self._log and not self._log_is_full:
                self._log.write(data)
        except OSError as error:
            self._log_is_full = True
            self.notice(f"warning: its log ends here: {error.strerror}")
        self._observer.output(self._part.name, data)

    def notice(self, text: str) -> None:
        self._observer.notice(f"{self._part.name}: {text}")

    def transferred(self, label: str, done: int, total: int) -> None:
        self._observer.transferred(self._part.name, label, done, total)

    def close(self) -> None:
        for session in self._sessions:
            self._watchdog.tell(-session)
        if self._log:
            self._log.close()


class Worker(Struct):
    context: RunContext
    volumes: Mapping[str, str]
    # The folder's snapshot with --isolate, and None without.
    snapshot: Tree | None
    is_output: Callable[[str], bool]
    clearing: threading.Lock = field(default_factory=threading.Lock)

    def run(self, attempt: AttemptRunner, reporter: Reporter, stale: Collection[str]) -> TaskOutcome:
        try:
            with self.clearing if stale else contextlib.nullcontext():
                for path in stale:
                    attempt.workspace(self.context).clear(path)
            return (
                attempt.run(self.context, self.context) if self.snapshot is None else self._isolated(attempt)
            )
        except FAILURES as error:
            return failure(error, self.context)
        finally:
            reporter.close()

    def _isolated(self, attempt: AttemptRunner) -> TaskOutcome:
        part, workspace = attempt.part, attempt.workspace(self.context)
        brought: Tree = {}
        for location in part.inputs:
            if not location.url and not paths.holder(location.path, part.task.volumes):
                found = inputs.in_folder(workspace.scanner, location, attempt.unread)
                brought |= {
                    p: entry for p, entry in found.items() if not (location.made_by and self.is_output(p))
                }
        workspace.store.save_files(workspace.root, "", brought, workspace.scanner.meter)
        root = f"{self.context.scratch}/{os.urandom(8).hex()}"
        try:
            isolated = sandbox.lay_out(attempt, self.context, root, self.snapshot or {}, brought)
            sandbox.link_volumes(root, {path: self.volumes[path] for path in part.task.volumes})
            return attempt.run(isolated, self.context)
        finally:
            disk.remove(root)
