"""What the page needs from a place that has runs: this machine, or a cluster."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct

from trimtab.workflow.core.records import Record, Shape
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.local.history import Summary
from trimtab.workflow.store.store import Store
from trimtab.workflow.web.attempt_times import Chronicle
from trimtab.workflow.web.logs import Log
from trimtab.workflow.web.table import Row

# How many runs a source remembers, so that a look at one costs only what changed since the last.
REMEMBERED = 24


class Run(Struct, kw_only=True):
    summary: Summary
    board: Board
    shapes: Mapping[str, Shape]
    chronicle: Chronicle
    store: Callable[[], Store]
    # What is wrong with the run as a whole, or with our view of it.
    notice: str | None = None

    @property
    def live(self) -> bool:
        return self.summary.state == "running"


class Source(Protocol):
    # The folder or the namespace.
    place: str
    on_cluster: bool

    async def rows(self) -> list[Row]:
        """Every run, newest first."""

    async def run(self, name: str) -> Run: ...

    async def log(self, run: Run, record: Record, number: int) -> Log | None:
        """Number 0 is the last log in the run that made the record, which may be an earlier one."""

    async def cancel(self, name: str) -> None: ...

    async def approve(self, name: str, task: str) -> None: ...

    async def resume(self, name: str) -> str:
        """Returns the name under which it goes on."""
