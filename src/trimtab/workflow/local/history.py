"""Each run's folder: what was asked, a journal of what happened, logs, and requests from other processes."""

import contextlib
import fcntl
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from trimtab.errors import UserError
from trimtab.workflow.core import naming
from trimtab.workflow.core.records import DONE, UNFINISHED, Artifact, Record, Shape, Summary, Time
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.lineage.screening import MASK
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.spec.model import Task
from trimtab.workflow.store.backends.disk import write_whole
from trimtab.workflow.store.formats import UNREADABLE
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.line_file import LineFile
from trimtab.workflow.store.provenance import Provenance, Stored
from trimtab.workflow.store.store import file_stem

CRASHED = "trimtab ended before the run did"
# How many runs are searched to recognise a file at an output's path. An older run's file is moved aside.
_RUNS_SEARCHED = 20
SUMMARY, GRAPH, JOURNAL, NOTICES = "run.json", "graph.json", "journal.jsonl", "notices.txt"
_RESTART = b'"start"\n'
_UNREADABLE = (OSError, *UNREADABLE)


class Moment(msgspec.Struct, omit_defaults=True):
    """When the journal's next lines were written. At a start or a resume it also names the machine."""

    at: Time
    node: str | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        self.checkpoints, self.logs = path / "checkpoints", path / "logs"
        self._requests, self._notices = path / "requests", path / NOTICES
        self._journal = LineFile(path / JOURNAL)

    def summary(self) -> Summary:
        summary = self._read_summary()
        if summary.state == "running" and not self.is_live():
            # It may have ended since it was read.
            summary = self._read_summary()
            summary.state = "failed" if summary.state == "running" else summary.state
        return summary

    def _read_summary(self) -> Summary:
        try:
            summary = _summaries.decode((self.path / SUMMARY).read_bytes())
        except _UNREADABLE:
            raise UserError(
                f"{self.path / SUMMARY} is missing or damaged, so this run cannot be read."
            ) from None
        # A run is found by its folder, which somebody may have renamed.
        summary.run = self.name
        return summary

    def save(self, summary: Summary) -> None:
        # A resume needs the params as they were given, so a secret among them cannot be hidden here.
        has_secret = any(MASK in summary.params.get(name, "") for name in summary.given)
        mode = 0o600 if has_secret else None
        write_whole(f"{self.path}/{SUMMARY}", [msgspec.json.encode(summary)], mode, synced=True)

    def save_graph(self, tasks: Iterable[Task]) -> None:
        write_whole(f"{self.path}/{GRAPH}", [_encoder.encode({t.name: Shape.of(t) for t in tasks})])

    def graph(self) -> dict[str, Shape]:
        try:
            return msgspec.json.decode((self.path / GRAPH).read_bytes(), type=dict[str, Shape])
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
        """Marks the run as running, for as long as this lasts."""
        self._requests.mkdir(parents=True, exist_ok=True)
        with (self.path / "lock").open("a") as file, contextlib.closing(self._journal):
            fcntl.flock(file, fcntl.LOCK_EX)
            self.take_requests()
            self._notices.unlink(missing_ok=True)
            yield

    def record_start(self) -> None:
        self._journal.append(_now(os.uname().nodename) + _RESTART)

    def record(self, records: Iterable[Record]) -> None:
        self._journal.append(_now() + _encoder.encode_lines(records))

    def sync_journal(self) -> None:
        self._journal.sync()

    def events_since(self, offset: int) -> tuple[Iterator[Record | Moment | None], int]:
        """The journal's new events, and the offset to ask from next time."""
        with contextlib.suppress(FileNotFoundError), self._journal.path.open("rb") as file:
            file.seek(offset)
            return events_in(file.read(), offset)
        return iter(()), offset

    def earlier(self) -> dict[str, Record]:
        """Each instance's last success that no failure followed, or else its last record."""
        found: dict[str, Record] = {}
        for record in (event for event in _decode(self._journal.lines()) if isinstance(event, Record)):
            known = found.get(record.name)
            if known and known.state in DONE and record.state not in (*DONE, "failed"):
                known.attempts = max(known.attempts, record.attempts * (record.state == "cancelled"))
            else:
                found[record.name] = record
        return found

    def log(self, instance: str, attempt: int) -> Path:
        return self.logs / f"{file_stem(instance)}.{attempt}.log"

    def add_notices(self, notices: Iterable[str]) -> None:
        with contextlib.suppress(OSError), self._notices.open("a", errors="backslashreplace") as file:
            file.writelines(f"{notice}\n" for notice in notices)

    def notices(self) -> list[str]:
        with contextlib.suppress(OSError):
            return self._notices.read_bytes().decode(errors="replace").splitlines()
        return []

    def request(self, *words: str) -> None:
        write_whole(f"{self._requests}/{time.time_ns()}-{os.getpid()}", [" ".join(words).encode()])

    def take_requests(self) -> list[list[str]]:
        requests = []
        # A task such as `git clean` may have removed the folder.
        with contextlib.suppress(FileNotFoundError):
            for name in sorted(name for name in os.listdir(self._requests) if name[0].isdigit()):
                text = (self._requests / name).read_bytes().decode(errors="replace")
                # An instance's name may hold spaces.
                requests.append(text.strip().split(maxsplit=1))
                (self._requests / name).unlink()
        return requests


_encoder, _decoder = msgspec.json.Encoder(), msgspec.json.Decoder(Record)
_moments, _summaries = msgspec.json.Decoder(Moment), msgspec.json.Decoder(Summary)


def _now(node: str | None = None) -> bytes:
    # Rounded down, so that no later event seems to be earlier.
    return _encoder.encode(Moment(time.time_ns() // 10**6 / 1000, node)) + b"\n"


def events_in(data: bytes, offset: int) -> tuple[Iterator[Record | Moment | None], int]:
    """The events in the whole lines of what was read from `offset`, and the offset after those lines."""
    whole = data[: data.rfind(b"\n") + 1]
    return _decode(whole.splitlines(keepends=True)), offset + len(whole)


def _decode(lines: Iterable[bytes]) -> Iterator[Record | Moment | None]:
    """None marks a start or a resume."""
    for line in lines:
        decoder = _moments if line.startswith(b'{"at"') else _decoder
        try:  # Quicker than contextlib.suppress, for a journal of many lines.
            # As text, since msgspec does not check the bytes of a result.
            yield None if line == _RESTART else decoder.decode(line.decode())
        except _UNREADABLE:
            continue


def abandoned(states: TaskStates) -> list[Record]:
    """Final records for the instances that a crashed run left unfinished."""
    return [
        msgspec.structs.replace(r, state="failed" if r.state == "running" else "cancelled", reason=CRASHED)
        for r in states.records()
        if r.state in UNFINISHED
    ]


def new_run(state: StateFolder, workflow: str) -> RunFolder:
    while (path := state.runs / naming.new_run(workflow)).exists():
        pass
    return RunFolder(path)


def names(state: StateFolder) -> list[str]:
    return os.listdir(state.runs) if state.runs.is_dir() else []


def exists(state: StateFolder, name: str) -> bool:
    """A folder that holds only logs is no run. gc has left it for the runs that reused those tasks."""
    if not name or "/" in name or name.startswith("."):
        return False
    with contextlib.suppress(OSError, ValueError):
        return os.listdir(state.runs / name) != ["logs"]
    return False


class SummaryList:
    """Lists a folder's runs. A run that has ended is read again only if its summary has changed."""

    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._ended: dict[str, tuple[tuple[int, int, int], Summary]] = {}

    def read(self, unfinished: Callable[[str], Summary]) -> list[Summary]:
        """`unfinished` reads a run that lacks its results. Leaves out one that crashed with no run.json."""
        ended, running, top = {}, [], str(self._state.runs)
        for name in names(self._state):
            # With thousands of runs, a `Path`, a file object or `suppress` for each would double the time.
            try:
                status = os.stat(path := f"{top}/{name}/{SUMMARY}")
                version = status.st_size, status.st_ctime_ns, status.st_ino
                if (known := self._ended.get(name)) and known[0] == version:
                    ended[name] = known
                    continue
                summary = _summaries.decode(_read_small(path, status.st_size))
                summary.run = name
                if not summary.is_complete or summary.state == "running":
                    summary = unfinished(name)
            except (UserError, *_UNREADABLE):
                continue
            if summary.state == "running":
                running.append(summary)
            else:
                ended[name] = version, summary
        self._ended = ended
        return newest_first([*running, *(summary for _, summary in ended.values())])


def _read_small(path: str, size: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # It may have been replaced by a larger file since its size was read.
        data = os.read(descriptor, size + 1)
        return data if len(data) <= size else data + os.read(descriptor, os.fstat(descriptor).st_size)
    finally:
        os.close(descriptor)


def newest_first(summaries: Iterable[Summary]) -> list[Summary]:
    return sorted(summaries, key=lambda summary: summary.started, reverse=True)


def summaries(state: StateFolder) -> list[Summary]:
    """Newest first, without the counts and results of unfinished runs."""
    return SummaryList(state).read(lambda name: RunFolder(state.runs / name).summary())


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


def active(summaries: Iterable[Summary]) -> str | None:
    """The run that is using the folder."""
    return next((each.run for each in summaries if each.state == "running" and not each.queued), None)
