"""Hears a pod's attempt: passes its output to the container's log, and its checkpoint on for uploading."""

import contextlib
import os
import signal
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
        """The outcome carries the reason."""

    def saving_to(self, note: str, places: Mapping[str, str]) -> None:
        if self.uploads:
            self.uploads.start(note, places)

    def signalling(self) -> None:
        if self.uploads:
            self.uploads.signalling()

    def ended(self, exit_code: int | None) -> None:
        if self.uploads:
            self.uploads.stop(killed=exit_code == 128 + signal.SIGKILL)

    def spawned(self, process: int, command: str) -> None:
        """The container's end takes every process with it."""

    def transferred(self, label: str, done: int, total: int) -> None:
        """A log has no place for progress bars."""
