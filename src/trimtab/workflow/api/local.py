"""The engine for the runs of one folder on this machine."""

import contextlib
import functools
import os
import threading
import time
from pathlib import Path

from trimtab.errors import UserError
from trimtab.workflow.api.engine import (
    CACHED_RUNS,
    Engine,
    LogFile,
    LogSink,
    Preview,
    Purpose,
    RunDetails,
    UnknownRun,
)
from trimtab.workflow.core.attempt_times import AttemptTimes
from trimtab.workflow.core.events import RunObserver
from trimtab.workflow.core.records import UNFINISHED, Record, Summary
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.local import engine, history
from trimtab.workflow.local.history import Moment, RunFolder
from trimtab.workflow.local.logs import Logs
from trimtab.workflow.local.request import RunRequest
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.backends.disk import signature
from trimtab.workflow.store.gc.retention import Cleaned, Policy
from trimtab.workflow.store.store import Store


class _JournalFollower:
    """Reads each line of a run's journal once."""

    def __init__(self, state: StateFolder, name: str) -> None:
        self._state, self._folder = state, RunFolder(state.runs / name)
        self._offset, self._states = 0, TaskStates()
        self._times = AttemptTimes({}, self._folder.summary().started, in_pods=False)
        self._lock = threading.Lock()

    def read(self) -> RunDetails:
        with self._lock:
            summary = self._folder.summary()
            self._read_new_lines()
            # While a resume is queued, the journal still describes the previous execution.
            states = TaskStates() if summary.queued and summary.state == "running" else self._states.copy()
        if summary.state != "running":
            states.update(history.abandoned(states))
        if summary.results is None:
            states.summarise(summary)
        store = functools.partial(self._state.store, summary.store)
        queued = ["Waiting for another run in this folder to end."] * (
            summary.queued and summary.state == "running"
        )
        return RunDetails(summary, states, self._times, store, self._folder.notices() + queued)

    def _read_new_lines(self) -> None:
        events, offset = self._folder.events_since(self._offset)
        for event in events:
            if isinstance(event, Record):
                # Each start and resume saves the graph before its first record.
                if not self._states.tasks:
                    self._times.shapes = self._folder.graph()
                self._states.update([event])
                self._times.observe([event])
            elif not isinstance(event, Moment):
                self._states = TaskStates()
            elif event.node is not None:
                self._times.begin(event.at, event.node)
            else:
                self._times.now = event.at
        self._offset = offset  # Last, so that Ctrl-C in the loop loses no line.


class LocalEngine(Engine):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._state = StateFolder(self.folder)
        self._follower = functools.lru_cache(CACHED_RUNS)(functools.partial(_JournalFollower, self._state))
        # The runs that have ended, each with the signature of its run.json.
        self._ended: dict[str, tuple[str, Summary]] = {}
        self.place = os.fsencode(self._state.root).decode(errors="replace")

    def summaries(self, *, watch: bool = False) -> list[Summary]:
        """Leaves out a run that crashed before it wrote its run.json."""
        ended, running, top = {}, [], str(self._state.runs)
        for name in history.names(self._state):
            with contextlib.suppress(OSError, UserError):
                version = signature(os.stat(f"{top}/{name}/run.json"))
                known, summary = self._ended.get(name, ("", None))
                if summary is None or known != version:
                    summary = RunFolder(self._state.runs / name).summary()
                    summary = self._follower(name).read().summary if summary.results is None else summary
                if summary.state == "running":
                    running.append(summary)
                else:
                    ended[name] = (version, summary)
        self._ended = ended
        found = running + [summary for _, summary in ended.values()]
        return sorted(found, key=lambda summary: summary.started, reverse=True)

    def _run_folder(self, name: str) -> RunFolder:
        if not name or "/" in name or name.startswith(".") or not os.path.isdir(self._state.runs / name):
            raise UnknownRun.among(name, history.names(self._state), self.place)
        return RunFolder(self._state.runs / name)

    def summary(self, name: str) -> Summary:
        summary = (folder := self._run_folder(name)).summary()
        # A run saves its final state just before it cleans up, and is running until it has.
        summary.state = "running" if folder.is_live() else summary.state
        return summary

    def read(self, name: str, *, partial: bool = False) -> RunDetails:
        return self._follower(self._run_folder(name).name).read()

    def logs(self, name: str, task: str | None, sink: LogSink, *, follow: RunObserver | None = None) -> None:
        logs, ended = Logs(self._state, self._run_folder(name)), set()
        while True:
            run = self.read(name)
            more = follow and run.live
            # A run that has only just begun, or is queued, has no tasks yet.
            records = run.states.named(task) if run.states.tasks or not more else []
            for record in (record for record in records if record.name not in ended):
                last = not more or record.state not in UNFINISHED
                ended.update([record.name] if last else [])
                for attempt, chunk in logs.read_more(record, last):
                    sink(record, attempt, chunk)
            if not more or (task and records and all(record.name in ended for record in records)):
                return
            time.sleep(0.2)

    def log_file(self, run: RunDetails, record: Record, number: int) -> LogFile | None:
        found = Logs(self._state, self._run_folder(run.summary.run)).locate(record, number)
        return LogFile(*found) if found else None

    def preview(self, request: RunRequest, observer: RunObserver) -> Preview:
        from trimtab.workflow.local import dry_run

        return Preview(*dry_run.predict(request))

    def run(self, request: RunRequest, observer: RunObserver) -> tuple[Summary, TaskStates]:
        return engine.run(request, observer)

    def submit(self, request: RunRequest, observer: RunObserver, *, attached: bool = False) -> str:
        from trimtab.workflow.local import background

        return background.start(request, attached)

    def collect(self, policy: Policy, store: str | None, *, dry_run: bool) -> Cleaned:
        from trimtab.workflow.local import gc
        from trimtab.workflow.store.gc.collect import collect_local_runs

        if store is None:
            return gc.collect(self._state, policy, dry_run)
        return collect_local_runs(Store.at(store), policy, dry_run)

    def default_run(self, purpose: Purpose) -> str:
        if not (known := history.summaries(self._state)):
            raise UserError(f"there are no runs in {self.place}. Start one, or name another folder with -C.")
        return history.active(known) or known[0].run

    def _last_run_of(self, file: Path) -> Summary | None:
        return next((each for each in history.summaries(self._state) if each.file == file.name), None)

    def _check_resume(self, earlier: Summary, file: Path) -> None:
        if earlier.file != file.name:
            raise UserError(f"{earlier.run} is a run of {earlier.file}, not of {file.name}.")

    def _send_cancel(self, name: str, interrupt: bool) -> None:
        self._run_folder(name).request("interrupt" if interrupt else "cancel")

    def _send_answer(self, name: str, task: str, approved: bool) -> None:
        self._run_folder(name).request("approve" if approved else "decline", task)
