"""Keeps the latest values that a run's running tasks have logged, for a terminal to show."""

import contextlib
import functools
import threading
import time
from collections.abc import Sequence

from trimtab.cli.views import text
from trimtab.errors import UserError
from trimtab.workflow.api import Engine
from trimtab.workflow.api.metrics import MetricsReader
from trimtab.workflow.core.records import Record
from trimtab.workflow.metrics.curve import Curves


class LatestMetrics:
    def __init__(self, engine: Engine, run: str) -> None:
        self._reader = MetricsReader(engine)
        self._summary = functools.cache(lambda: engine.summary(run))
        self._on_cluster = engine.on_cluster
        self._thread: threading.Thread | None = None
        self._next_read = 0.0
        # By instance, a line such as "step 10: loss=0.3".
        self.lines: dict[str, str] = {}

    def refresh(self, records: Sequence[Record]) -> None:
        if time.monotonic() < self._next_read or (self._thread and self._thread.is_alive()):
            return
        if self._on_cluster:
            # A store that does not answer must not hold Ctrl-C up.
            self._thread = threading.Thread(target=self._read, args=[records], daemon=True)
            self._thread.start()
        else:
            self._read(records)

    def _read(self, records: Sequence[Record]) -> None:
        began = time.monotonic()
        with contextlib.suppress(UserError, OSError):
            found = self._reader.find(self._summary(), records)
            self.lines = {name: _line(curves) for name, read in found.items() if (curves := read().curves)}
        self._next_read = began + 10 * (time.monotonic() - began) + self._on_cluster


def _line(curves: Curves) -> str:
    values = {name: f"{curve.values[-1]:.4g}" for name, curve in curves.items()}
    return f"step {max(curve.steps[-1] for curve in curves.values()):.15g}: {text.pairs(values)}"
