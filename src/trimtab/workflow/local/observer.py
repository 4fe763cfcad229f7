"""What a local run tells whoever shows it. The calls that take a name come from that instance's thread."""

from collections.abc import Collection
from typing import Protocol

from trimtab.workflow.core.records import Record
from trimtab.workflow.core.run_state import Board


class Observer(Protocol):
    def began(self, run: str, board: Board) -> None: ...

    def changed(self, records: list[Record]) -> None: ...

    def tick(self, waiting: Collection[str]) -> tuple[str, bool] | None:
        """Called several times a second. It may answer for one of the tasks that wait for approval."""

    def notice(self, text: str) -> None: ...

    def launching(self, name: str, attempt: int, miss: str | None) -> None: ...

    def command(self, name: str, text: str) -> None: ...

    def output(self, name: str, data: bytes) -> None: ...

    def transferred(self, name: str, label: str, done: int, total: int) -> None: ...
