"""The listener in a pod. It writes the task's output to the container's log, and drives the uploads."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from trimtab.workflow.pod.uploads import Uploads


class Console:
    """The container's log is the task's output. A copy is kept for the store."""

    def __init__(self, log: Path | None) -> None:
        self.log = log
        self.uploads: Uploads | None = None

    def output(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        if self.log:
            with contextlib.suppress(OSError), self.log.open("ab") as file:
                file.write(data)

    def notice(self, text: str) -> None:
        self.output(os.fsencode(f"trimtab: {text}\n"))

    def launching(self, miss: str | None) -> None:
        """Nothing to do, since the outcome holds the reason."""

    def saving_to(self, metadata: str, places: Mapping[str, str]) -> None:
        if self.uploads:
            self.uploads.start(metadata, places)

    def signalling(self) -> None:
        if self.uploads:
            self.uploads.signalling()

    def ended(self, exit_code: int | None) -> None:
        if self.uploads:
            self.uploads.stop(exit_code)

    def spawned(self, process: int, command: str) -> None:
        """Nothing to do, since all processes end with the container."""

    def transferred(self, label: str, done: int, total: int) -> None:
        """Nothing to do, since a log shows no progress bars."""
