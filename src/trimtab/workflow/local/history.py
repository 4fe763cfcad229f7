"""Each run's folder: what was asked, a journal of what happened, logs, and requests from other processes."""

import contextlib
import fcntl
import functools
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from trimtab.errors import UserError
from trimtab.workflow.core import naming
from trimtab.workflow.core.records import DONE, UNFINISHED, Artifact, Record, RunState, Seconds, Shape, Time
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.spec.diagnostics import quote, suggest
from trimtab.workflow.spec.model import Task
from trimtab.workflow.store.backends.disk import write_whole
from trimtab.workflow.store.formats import UNREADABLE
from trimtab.workflow.store.ledger import Ledger, LineFile
from trimtab.workflow.store.provenance import Provenance, Stored
from trimtab.workflow.store.store import file_stem

CRASHED = "trimtab ended before the run did"
# For files at an output's path that the last run did not put there. Those of older runs are set aside.
_RUNS_SEARCHED = 20
_RESTART = b'"start"\n'
_UNREADABLE = (OSError, *UNREADABLE)


class Summary(msgspec.Struct, kw_only=True):
    run: str
    workflow: str
    file: str
    started: Time
    state: RunState = "running"
    seconds: Seconds | None = None
    # The params given with -p, and then all of them.
    given: dict[str, str] = {}
    params: dict[str, str] = {}
    only: list[str] = []
    isolate: bool = False
    store: str | None = None
    counts: dict[str, int] = {}
    # The brief ones, by `task.result`. None until the run has ended.
    results: dict[str, str] | None = None


class Moment(msgspec.Struct, omit_defaults=True):
    """When the journal's next lines were written. At a start or a resume it also says where."""

    at: Time
    node: str | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        self.checkpoints, self.logs = path / "checkpoints", path / "logs"
        self._requests = path / "requests"
        self._journal = LineFile(path / "journal.jsonl")

    def summary(self) -> Summary:
        summary = self._read_summary()
        if summary.state == "running" and not self.is_live():
            # It may have ended since it was read.
            summary = self._read_summary()
            summary.state = "failed" if summary.state == "running" else summary.state
        return summary

    def full_summary(self) -> Summary:
        """With counts and results, also for a run that has not come to write them down."""
        summary = self.summary()
        if summary.results is None:
            board = self.board()
            summary.counts, summary.results = dict(+board.counts), board.brief_results()
        return summary

    def _read_summary(self) -> Summary:
        try:
            summary = msgspec.json.decode((self.path / "run.json").read_bytes(), type=Summary)
        except _UNREADABLE:
            raise UserError(
                f"{self.path / 'run.json'} is missing or damaged, so this run cannot be read."
            ) from None
        # A run is found by its folder, which somebody may have renamed.
        summary.run = self.name
        return summary

    def save(self, summary: Summary) -> None:
        write_whole(f"{self.path}/run.json", [msgspec.json.encode(summary)])

    def save_graph(self, tasks: Iterable[Task]) -> None:
        write_whole(f"{self.path}/graph.json", [_encoder.encode({t.name: Shape.of(t) for t in tasks})])

    def graph(self) -> dict[str, Shape]:
        try:
            return msgspec.json.decode((self.path / "graph.json").read_bytes(), type=dict[str, Shape])
        except _UNREADABLE:
            return {}

    def is_live(self) -> bool:
        try:
            with (self.path / "lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError) as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        self._requests.mkdir(parents=True, exist_ok=True)
        self.take_requests()
        with (self.path / "lock").open("a") as file, contextlib.closing(self._journal):
            fcntl.flock(file, fcntl.LOCK_EX)
            self._journal.append(_now(os.uname().nodename) + _RESTART)
            yield

    def record(self, records: Iterable[Record]) -> None:
        self._journal.append(_now() + _encoder.encode_lines(records))

    def _events(self) -> Iterator[Record | None]:
        return (event for event in _decode(self._journal.lines()) if not isinstance(event, Moment))

    def events_since(self, offset: int) -> tuple[Iterator[Record | Moment | None], int]:
        """What the journal has gained, and the offset to ask from next time."""
        with contextlib.suppress(FileNotFoundError), self._journal.path.open("rb") as file:
            file.seek(offset)
            whole = (data := file.read())[: data.rfind(b"\n") + 1]
            return _decode(whole.splitlines(keepends=True)), offset + len(whole)
        return iter(()), offset

    def board(self) -> Board:
        live, board = self.is_live(), Board()
        for record in self._events():
            board = board if record else Board()
            board.update([record] if record else [])
        board.update([] if live else abandoned(board))
        return board

    def earlier(self) -> dict[str, Record]:
        """Each instance's last success that no failure followed, or else its last record."""
        found: dict[str, Record] = {}
        for record in filter(None, self._events()):
            known = found.get(record.name)
            if known and known.state in DONE and record.state not in (*DONE, "failed"):
                known.attempts = max(known.attempts, record.attempts * (record.state == "cancelled"))
            else:
                found[record.name] = record
        return found

    def log(self, instance: str, attempt: int) -> Path:
        return self.logs / f"{file_stem(instance)}.{attempt}.log"

    def last_output(self, record: Record) -> bytes:
        with contextlib.suppress(OSError), self.log(record.name, record.attempts).open("rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - 2**15))
            return log.read()
        return b""

    def request(self, *words: str) -> None:
        write_whole(f"{self._requests}/{time.time_ns()}-{os.getpid()}", [" ".join(words).encode()])

    def take_requests(self) -> list[list[str]]:
        requests = []
        # A task such as `git clean` may have removed the folder.
        with contextlib.suppress(FileNotFoundError):
            for name in sorted(name for name in os.listdir(self._requests) if name[0].isdigit()):
                requests.append((self._requests / name).read_bytes().decode(errors="replace").split())
                (self._requests / name).unlink()
        return requests


_encoder, _decoder = msgspec.json.Encoder(), msgspec.json.Decoder(Record)
_moments = msgspec.json.Decoder(Moment)


def _now(node: str | None = None) -> bytes:
    # Rounded down, so that nothing which follows seems to have come first.
    return _encoder.encode(Moment(time.time_ns() // 10**6 / 1000, node)) + b"\n"


def _decode(lines: Iterable[bytes]) -> Iterator[Record | Moment | None]:
    """None marks a start or a resume."""
    for line in lines:
        decoder = _moments if line.startswith(b'{"at"') else _decoder
        with contextlib.suppress(*_UNREADABLE):
            # As text, since msgspec does not check the bytes of a result.
            yield None if line == _RESTART else decoder.decode(line.decode())


def abandoned(board: Board) -> list[Record]:
    """How the unfinished instances of a run that crashed have ended."""
    return [
        msgspec.structs.replace(r, state="failed" if r.state == "running" else "cancelled", reason=CRASHED)
        for r in board.records()
        if r.state in UNFINISHED
    ]


def new_run(state: StateFolder, workflow: str) -> RunFolder:
    while (path := state.runs / naming.new_run(workflow)).exists():
        pass
    return RunFolder(path)


def names(state: StateFolder) -> list[str]:
    return os.listdir(state.runs) if state.runs.is_dir() else []


def summaries(state: StateFolder, *, full: bool = False) -> list[Summary]:
    """Newest first. A run that crashed before it could be described is left out."""
    found = []
    for name in names(state):
        with contextlib.suppress(UserError):
            folder = RunFolder(state.runs / name)
            found.append(folder.full_summary() if full else folder.summary())
    return sorted(found, key=lambda summary: summary.started, reverse=True)


def provenance(state: StateFolder, *, writable: bool, began: int = 2**63) -> Provenance:
    @functools.cache
    def stored() -> dict[str, dict[Artifact, Stored]]:
        found: dict[str, dict[Artifact, Stored]] = {}
        for summary in summaries(state)[:_RUNS_SEARCHED]:
            for record in RunFolder(state.runs / summary.run).earlier().values():
                for path, artifact in record.outputs.items():
                    found.setdefault(path, {}).setdefault(artifact, Stored(summary.run, artifact))
        return found

    ledger = Ledger(state.outputs, writable=writable)
    return Provenance(ledger, str(state.runs), lambda path: stored().get(path, {}).values(), began)


def find(state: StateFolder, name: str | None) -> RunFolder:
    """The run of that name, or else the one that is running, or else the newest."""
    if name is None:
        if not (known := summaries(state)):
            raise UserError(f"there are no runs in {state.root}. Start one, or name another folder with -C.")
        name = next((summary for summary in known if summary.state == "running"), known[0]).run
    elif name not in names(state):
        fix = suggest(name, names(state), 'See "trimtab runs".')
        raise UserError(f"there is no run {quote(name)} in {state.root}.{fix}")
    return RunFolder(state.runs / name)


def find_task(state: StateFolder, run: str | None, task: str | None) -> tuple[RunFolder, str | None]:
    """A lone word that names no run may name a task of the latest one."""
    if run is not None and task is None and run not in names(state):
        latest = find(state, None)
        # A word that looks like a run's name is more likely a mistyped run.
        if run in latest.board().tasks or not re.fullmatch(r"[a-z0-9-]+-[a-z0-9]{5}", run):
            return latest, run
    return find(state, run), task
