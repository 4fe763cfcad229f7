"""Shows a run on a terminal: lines scroll by above a table of the tasks as they are now."""

import contextlib
import os
import re
import time
from collections.abc import Collection
from typing import NamedTuple

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from trimtab.cli.views import text
from trimtab.cli.views.interrupts import Interrupts
from trimtab.cli.views.plain import STDERR, PlainView
from trimtab.workflow.core.records import Record

# Everything that could move the cursor or change the terminal. Colours stay.
_CONTROL = re.compile(
    r"(\x1b\[[\d;:]*m)|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(?:\a|\x1b\\)?|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_MOST_HELD = 2**18
_LONG_TRANSFER = 0.3
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Transfer(NamedTuple):
    label: str
    done: int
    total: int
    began: float


class LiveView(PlainView):
    reports_progress = False
    metrics_delay = metrics_interval = 0.5

    def __init__(
        self, output: int, interrupts: Interrupts, *, raw: bool, debug: bool, folder_flag: str
    ) -> None:
        super().__init__(output, interrupts, raw=raw, debug=debug, folder_flag=folder_flag)
        self._console = Console(stderr=True)
        self._live: Live | None = None
        self._on_screen = {STDERR, output} if os.isatty(output) else {STDERR}
        self._held = bytearray()
        self._transfers: dict[str, Transfer] = {}

    def write(self, descriptor: int, data: bytes) -> None:
        with self.lock:
            if descriptor not in self._on_screen:
                return super().write(descriptor, data)
            # Buffer output, since redrawing the table for each line would slow a task that prints a lot.
            self._held += data
            if self._live is None or len(self._held) > _MOST_HELD:
                self._flush()
        return None

    def _flush(self) -> None:
        if self._held:
            shown = _CONTROL.sub(r"\1", self._held.decode(errors="replace"))
            self._held.clear()
            # A question stays on the last line.
            super().write(STDERR, b"\r\x1b[K" if self.asking else b"")
            with contextlib.suppress(OSError):
                reset = "\x1b[0m" if "\x1b" in shown else ""
                self._console.print(Segments([Segment(shown + reset)]), crop=False, end="")
            if self.asking:
                self.prompt()

    def changed(self, records: list[Record]) -> None:
        super().changed(records)
        for record in records:
            self._transfers.pop(record.name, None)

    def ended(self, record: Record, ran: bool) -> None:
        """Prints only failures, since the table shows the other states."""
        if record.state == "failed":
            super().ended(record, ran)

    def transferred(self, name: str, label: str, done: int, total: int) -> None:
        last = self._transfers.pop(name, None)
        if done != total:
            began = last.began if last and last.label == label else time.monotonic()
            self._transfers[name] = Transfer(label, done, total, began)

    def tick(self, waiting: Collection[str]) -> tuple[str, bool] | None:
        answer = super().tick(waiting)
        with self.lock, contextlib.suppress(OSError):
            if self.asking is None and self._live is None:
                self._live = Live(
                    console=self._console,
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
            self._flush()
            if self._live:
                self._live.update(self._table(), refresh=True)
        return answer

    def ask(self, task: str | None) -> None:
        if task:
            self._hide_table()
        super().ask(task)

    def close(self) -> None:
        self._hide_table()
        super().close()

    def _hide_table(self) -> None:
        with self.lock, contextlib.suppress(OSError):
            live, self._live = self._live, None
            if live:
                live.stop()
            self._flush()

    def _table(self) -> Table:
        grid = Table.grid(padding=(0, 2), expand=True)
        for ratio in (None, None, None, 1):
            grid.add_column(no_wrap=True, ratio=ratio, overflow="ellipsis")
        room = max(1, min(self._console.height - 3, 20))
        few = self.states.counts.total() <= room
        for record in list(self.states.records() if few else self.running.values())[:room]:
            running = record.state == "running"
            mark = _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)] if running else " "
            seconds = time.time() - record.started if running and record.started else record.seconds
            grid.add_row(
                Text(f"{mark} {text.shorten(record.name, 40)}"),
                Text(record.state, style=text.COLOURS[record.state]),
                Text(text.duration(seconds) if seconds else ""),
                self._detail(record),
            )
        outer = Table.grid(expand=True)
        outer.add_row(grid)
        outer.add_row(Text(f"{self.run}: {text.counts(self.states.counts)}", style="bold"))
        return outer

    def _detail(self, record: Record) -> RenderableType:
        transfer = self._transfers.get(record.name)
        if transfer and time.monotonic() - transfer.began > _LONG_TRANSFER:
            row = Table.grid(padding=(0, 1))
            amount = text.size(transfer.done) + (f" of {text.size(transfer.total)}" if transfer.total else "")
            bar = ProgressBar(total=transfer.total or None, completed=transfer.done, width=20)
            row.add_row(bar, Text(f"{amount} {text.safe(transfer.label)}", no_wrap=True, overflow="ellipsis"))
            return row
        if record.state == "running" and record.name in self.metrics:
            return Text(self.metrics[record.name])
        if lines := self.lines.get(record.name):
            return Text(_CONTROL.sub("", lines.current[:400].decode(errors="replace")))
        return Text(text.safe(record.reason or "") or text.results(record))
