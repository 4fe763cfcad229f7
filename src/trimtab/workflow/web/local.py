"""The runs of one folder on this machine."""

import asyncio
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trimtab.errors import UserError
from trimtab.workflow.core.records import Record
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.local import control, history
from trimtab.workflow.local.history import Moment, RunFolder
from trimtab.workflow.local.logs import Logs
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.backends.disk import signature
from trimtab.workflow.web import table
from trimtab.workflow.web.attempt_times import Chronicle
from trimtab.workflow.web.logs import Log
from trimtab.workflow.web.source import REMEMBERED, Run
from trimtab.workflow.web.table import Row

# After this long a resume that has neither begun nor been refused is left to itself.
_RESUME_PATIENCE = 30.0


class _Followed:
    """Reads each line of a run's journal once."""

    def __init__(self, state: StateFolder, name: str) -> None:
        self._state, self.folder = state, RunFolder(state.runs / name)
        self._offset, self._board = 0, Board()
        self._chronicle = Chronicle({}, self.folder.summary().started, in_pods=False)
        self._graph_is_of: Board | None = None

    def look(self) -> Run:
        summary, chronicle = self.folder.summary(), self._chronicle
        events, self._offset = self.folder.events_since(self._offset)
        for event in events:
            if isinstance(event, Record):
                self._load_graph()
                self._board.update([event])
                chronicle.observe([event])
            elif not isinstance(event, Moment):
                self._board = Board()
            elif event.node is not None:
                chronicle.begin(event.at, event.node)
            else:
                chronicle.now = event.at
        board = self._board
        if summary.state != "running" and (abandoned := history.abandoned(board)):
            # In a copy, since this may be the moment in which it is resumed.
            board = Board()
            board.update((*self._board.records(), *abandoned))
        if summary.results is None:
            summary.counts, summary.results = dict(+board.counts), board.brief_results()
        store = functools.partial(self._state.store, summary.store)
        return Run(summary=summary, board=board, shapes=chronicle.shapes, chronicle=chronicle, store=store)

    def _load_graph(self) -> None:
        """Each pass saves it before its first record."""
        if self._graph_is_of is not self._board:
            self._graph_is_of, self._chronicle.shapes = self._board, self.folder.graph()


class LocalRuns:
    on_cluster = False

    def __init__(self, folder: Path) -> None:
        self._state = StateFolder(folder)
        self.place = os.fsencode(self._state.root).decode(errors="replace")
        self._followed = functools.lru_cache(REMEMBERED)(functools.partial(_Followed, self._state))
        # The rows of the runs that have ended, each with the signature of its run.json.
        self._ended: dict[str, tuple[str, Row]] = {}
        self._scanning = asyncio.Lock()
        self._resumed: dict[str, subprocess.Popen[bytes]] = {}

    async def rows(self) -> list[Row]:
        async with self._scanning:
            going = await asyncio.to_thread(self._scan)
            rows = [row for _, row in self._ended.values()]
        for name in going:
            with contextlib.suppress(UserError):
                rows.append(table.of_run(self._followed(name).look().summary))
        return sorted(rows, key=lambda row: row.started or 0, reverse=True)

    def _scan(self) -> list[str]:
        """Reads the ended runs that are new or changed. Returns the names of those that are running."""
        ended, going, top = {}, [], str(self._state.runs)
        for name in history.names(self._state):
            with contextlib.suppress(OSError, UserError):
                version = signature(os.stat(f"{top}/{name}/run.json"))
                if (known := self._ended.get(name)) and known[0] == version:
                    ended[name] = known
                    continue
                folder = RunFolder(self._state.runs / name)
                if (summary := folder.summary()).state == "running":
                    going.append(name)
                else:
                    summary = folder.full_summary() if summary.results is None else summary
                    ended[name] = (version, table.of_run(summary))
        self._ended = ended
        return going

    def _folder(self, name: str) -> RunFolder:
        if "/" in name or name.startswith(".") or not os.path.isdir(self._state.runs / name):
            return history.find(self._state, name)
        return RunFolder(self._state.runs / name)

    async def run(self, name: str) -> Run:
        return self._followed(self._folder(name).name).look()

    async def log(self, run: Run, record: Record, number: int) -> Log | None:
        logs = Logs(self._state, self._folder(run.summary.run))
        found = await asyncio.to_thread(logs.locate, record, number)
        return Log(*found) if found else None

    async def cancel(self, name: str) -> None:
        control.cancel(self._folder(name))

    async def approve(self, name: str, task: str) -> None:
        control.approve(self._folder(name), task)

    async def resume(self, name: str) -> str:
        folder = self._folder(name)
        self._resumed = {run: process for run, process in self._resumed.items() if process.poll() is None}
        if folder.is_live():
            raise UserError(f"{name} is still running. Cancel it first, or wait.")
        if busy := next((row.name for row in await self.rows() if row.state in ("running", "waiting")), None):
            raise UserError(f"{busy} is using this folder. Resume {name} when it has ended.")
        if name in self._resumed:
            raise UserError(f"{name} is being resumed already.")
        described = signature(os.stat(folder.path / "run.json"))
        with tempfile.TemporaryFile() as errors:
            # In a session of its own, it outlives this server. The run knows its store.
            process = self._resumed[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", "trimtab", "run", ".", f"--resume={name}"],
                cwd=self._state.root,
                env={key: value for key, value in os.environ.items() if key != "TRIMTAB_STORE"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
            give_up = time.monotonic() + _RESUME_PATIENCE
            while time.monotonic() < give_up:
                ended = process.poll() is not None
                if signature(os.stat(folder.path / "run.json")) != described:
                    break
                if ended:
                    raise UserError(os.pread(errors.fileno(), 4000, 0).decode(errors="replace").strip())
                await asyncio.sleep(0.05)
        return name
