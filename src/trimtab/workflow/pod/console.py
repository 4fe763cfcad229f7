"""The listener in a pod. It writes the task's output to the container's log, and drives the uploads."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from trimtab.workflow.pod.metrics_uploads import MetricsUploads
from trimtab.workflow.pod.uploads import Uploads
from trimtab.workflow.runner.context import Listener


class Console(Listener):
    """The container's log is the task's output. A copy is kept for the store."""

    def __init__(self, log: Path | None) -> None:
        self.log = log
        self.uploads: Uploads | None = None
        self.metrics: MetricsUploads | None = None

    def output(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        if self.log:
            with contextlib.suppress(OSError), self.log.open("ab") as file:
                file.write(data)

    def wrote_metrics(self, path: str) -> None:
        if self.metrics:
            self.metrics.add(path)

    def notice(self, text: str) -> None:
        self.output(os.fsencode(f"trimtab: {text}\n"))

    def saving_to(self, metadata: str, places: Mapping[str, str]) -> None:
        if self.uploads:
            self.uploads.start(metadata, places)

    def signalling(self) -> None:
        if self.uploads:
            self.uploads.signalling()

    def ended(self, exit_code: int | None) -> None:
        if self.uploads:
            self.uploads.stop(exit_code)
