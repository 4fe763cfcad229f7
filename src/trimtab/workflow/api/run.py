"""`Run`, the public way to read and control one run from Python."""

import functools
import html
import itertools
import json
import math
import os
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trimtab.errors import UserError
from trimtab.workflow.api import Engine, RunRequest
from trimtab.workflow.api.engine import TagTaken
from trimtab.workflow.core import approvals, ranks
from trimtab.workflow.core.events import RunObserver
from trimtab.workflow.core.records import Record, RunState, State, Summary
from trimtab.workflow.spec.matrix import text_of

_MOST_ROWS, _LONGEST_CELL = 100, 300


class Notices(RunObserver):
    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.texts = list(texts)

    def notice(self, line: str) -> None:
        if line not in self.texts:
            self.texts.append(line)


@functools.total_ordering
class Run:
    """One run of a workflow, as a `Project` returns it. While it runs, each attribute is up to date."""

    def __init__(self, _engine: Engine, _summary: Summary, _notices: Iterable[str] = ()) -> None:
        self._engine, self._summary, self._notices = _engine, _summary, Notices(_notices)
        self.name = _summary.run

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.state}>"

    def __eq__(self, other: object) -> bool:
        return self._order == other._order if isinstance(other, Run) else NotImplemented

    def __lt__(self, other: "Run") -> bool:
        """The run that started first is the lesser."""
        return self._order < other._order if isinstance(other, Run) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._order)

    @property
    def _order(self) -> tuple[float, str]:
        return self._summary.started, self.name

    @property
    def user(self) -> str | None:
        """Who started it, as `user@host`."""
        return self._summary.user

    @property
    def outputs_folder(self) -> Path | None:
        """Where a run that has a work folder of its own leaves its outputs."""
        return Path(folder) if (folder := self._engine.summary(self.name).outputs_folder) else None

    @property
    def tags(self) -> list[str]:
        return [tag.name for tag in self._engine.tags() if tag.run == self.name]

    def tag(self, name: str, *, move: bool = False) -> None:
        """Names the run, and keeps it from gc. With `move`, it takes the tag from any other run."""
        try:
            self._engine.tag(self.name, name, move=move)
        except TagTaken as error:
            raise UserError(f"{error} To move it, pass move=True.") from None

    def untag(self, name: str) -> None:
        if name not in self.tags:
            raise UserError(f"{self.name} has no tag {name!r}.")
        self._engine.untag(name)

    @property
    def state(self) -> RunState:
        if self._summary.state == "running":
            self._summary = self._engine.summary(self.name)
        return self._summary.state

    @property
    def params(self) -> dict[str, str]:
        """Each param's text, as the tasks get it."""
        return dict(self._summary.params)

    @property
    def tasks(self) -> dict[str, State]:
        """The state of each task, or of each instance of a matrix."""
        states = self._engine.read(self.name, partial=True).states
        return {record.name: record.state for record in states.records()}

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """The keys are those of `tasks`. Each value has the type that its task gave it."""
        return {
            record.name: {name: json.loads(bytes(value)) for name, value in record.results.items()}
            for record in self._engine.read(self.name).states.records()
        }

    @property
    def notices(self) -> list[str]:
        """What the command line would have told you: warnings, and why tasks failed."""
        run = self._engine.read(self.name, partial=True)
        failures = [f"{r.name} failed: {r.reason}" for r in run.states.records() if r.state == "failed"]
        return [*self._notices.texts, *run.notices, *failures]

    def row(self) -> dict[str, Any]:
        """A flat dict, for `pandas.DataFrame`."""
        summary = self._summary
        if summary.state == "running" or not summary.is_complete:
            summary = self._engine.read(self.name, partial=True).summary
        results = self._engine.typed_results(summary)
        return {
            "run": self.name,
            "workflow": summary.workflow,
            "state": summary.state,
            "started": datetime.fromtimestamp(summary.started, UTC),
            "seconds": summary.seconds,
            **{f"params.{name}": text for name, text in summary.params.items()},
            **{f"results.{name}": json.loads(bytes(value)) for name, value in results.items()},
        }

    def logs(self, task: str | None = None) -> str:
        """One task's output. For a matrix, a group or the run, each line starts with `name | `."""
        logs: dict[str | None, bytearray] = {}

        def add(record: Record, _: int, chunk: bytes) -> None:
            logs.setdefault(None if ranks.is_one_log(task, record) else record.name, bytearray()).extend(
                chunk
            )

        self._engine.logs(self.name, task, add)
        texts = {name: log.decode(errors="replace") for name, log in logs.items() if log}
        if None in texts:
            return texts[None]
        lines = ((name, line) for name, text in texts.items() for line in text.removesuffix("\n").split("\n"))
        return "".join(f"{name} | {line}\n" for name, line in lines)

    def outputs(self, task: str | None = None, *, to: str | os.PathLike[str] | None = None) -> list[Path]:
        """The outputs' paths. With `to`, it copies them into that folder, and returns the copies' paths."""
        run, folder = self._engine.read(self.name), Path(os.path.expanduser(to or ""))
        if to is not None:
            self._engine.copy_outputs(run, task, folder, self._notices)
        return [folder / path for record in run.states.named(task) for path in record.outputs]

    def metrics(self, task: str | None = None) -> list[dict[str, Any]]:
        """A row for each step of each task, for `pandas.DataFrame`."""
        from trimtab.workflow.api import metrics

        return metrics.rows_of(self._engine, self.name, task, self._notices.notice)

    def diff(self, other: "Run | str") -> dict[str, Any]:
        """What differs between this run, as `a`, and the other, as `trimtab diff --json` has it."""
        from trimtab.workflow.api import lineage

        return lineage.as_dict(
            lineage.compare(self._engine, self.name, other.name if isinstance(other, Run) else other)
        )

    def checkout(self, to: str | os.PathLike[str]) -> Path:
        """Makes a folder in which a run does this one again, and returns it."""
        from trimtab.workflow.api import lineage

        return lineage.check_out_whole(
            self._engine, self.name, Path(os.path.expanduser(to)), self._notices.notice
        )

    def wait(self, timeout: float | None = None) -> "Run":
        """Returns when the run has ended, or raises TimeoutError. Ctrl-C ends the wait, and not the run."""
        self._summary = self._engine.summary(self.name)
        self._poll(lambda: self.state != "running", timeout)
        return self

    def cancel(self) -> None:
        """Asks the run to stop. Its tasks get their grace period, and `finally` runs."""
        self._engine.cancel(self.name)

    def approve(self, task: str | None = None) -> None:
        """Waits until the task asks for approval, and then lets it start. `task` may be one instance."""
        self._answer(task, decline=False)

    def decline(self, task: str | None = None) -> None:
        """Waits until the task asks for approval, and then skips it. `task` may be one instance."""
        self._answer(task, decline=True)

    def _answer(self, task: str | None, *, decline: bool) -> None:
        def states_of(name: str | None) -> set[State]:
            run = self._engine.read(self.name, partial=True)
            return approvals.states_of(run.states, name) if run.live else set()

        # After a resume, a task is "running" while it is checked, and may then ask for approval again.
        self._poll(lambda: "waiting" in (now := states_of(task)) or not now & {"pending", "running"}, None)
        answered = self._engine.approve(self.name, task, decline=decline)
        # Otherwise a second call would find the same task still waiting, and not the next one.
        self._poll(lambda: "waiting" not in states_of(answered.name), None)

    def resume(self, *, wait: bool = True) -> "Run":
        """Continues from what succeeded, with the folder as it is now. On a cluster that makes a new run."""
        try:
            return start(self._engine, self._engine.prepare_resume(self.name), wait=wait)
        finally:
            self._summary = self._engine.summary(self.name)

    def _poll(self, is_done: Callable[[], bool], timeout: float | None) -> None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            try:
                if is_done():
                    return
            except self._engine.transient_errors as error:
                self._notices.notice(f"{error} Trying again.")
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{self.name} is still running after {timeout} s.")
            time.sleep(0.5 if self._engine.on_cluster else 0.03)

    def _repr_html_(self) -> str:
        """Jupyter shows this."""
        run = self._engine.read(self.name, partial=True)
        rows = [_html_row("td", _cells(r)) for r in itertools.islice(run.states.records(), _MOST_ROWS)]
        hidden = run.states.counts.total() - len(rows)
        notes = [_pairs(run.summary.params.items()), *self._notices.texts, *run.notices[:_MOST_ROWS]]
        notes += [f"{hidden:,} more tasks are not shown."] * bool(hidden)
        header = _html_row("th", ["task", "state", "seconds", "results", "note"])
        return (
            # The class keeps Jupyter from reading text between dollar signs as mathematics.
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.name)}</b> {run.summary.state}'
            f"<table>{header}{''.join(rows)}</table>"
            f"{''.join(f'<p>{html.escape(note)}</p>' for note in notes if note)}</div>"
        )


def start(engine: Engine, request: RunRequest, *, wait: bool) -> Run:
    """While it waits, the first interrupt cancels the run, and the second kills its tasks."""
    notices = Notices(request.workflow.warnings)
    name = engine.submit(request, notices, attached=wait)

    def get() -> Run:
        return Run(engine, engine.summary(name), notices.texts)

    def interrupt() -> None:
        try:
            engine.cancel(name, interrupt=True)
        except UserError:
            if get().state == "running":  # Otherwise it has just ended by itself.
                raise

    try:
        return get().wait() if wait else get()
    except KeyboardInterrupt:
        try:
            interrupt()
            get().wait()
        except KeyboardInterrupt:
            interrupt()
        raise


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{name}={text[:_LONGEST_CELL]}" for name, text in itertools.islice(pairs, 40))


def _cells(record: Record) -> list[str]:
    results = _pairs((name, text_of(value)) for name, value in record.results.items())
    seconds = f"{record.seconds:.1f}" if record.seconds else ""
    return [record.name, record.state, seconds, results, record.reason or ""]


def _html_row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"
