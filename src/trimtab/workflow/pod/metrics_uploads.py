"""Copies a pod's chunks of metrics to the store while its task runs."""

import contextlib
import threading
from collections.abc import Callable

from trimtab.errors import UserError

INTERVAL = 3.0


class MetricsUploads:
    """This has a thread of its own, so that a checkpoint's long upload does not hold the curves up."""

    def __init__(self, upload: Callable[[str], None]) -> None:
        self._upload = upload
        # The chunks that have changed since they were last uploaded, oldest first.
        self._changed: dict[str, None] = {}
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, path: str) -> None:
        self._changed[path] = None
        if self._thread is None:
            self._thread = threading.Thread(target=self._keep_uploading, daemon=True)
            self._thread.start()

    def finish(self) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join()
        self._upload_changed()

    def _keep_uploading(self) -> None:
        while not self._ended.is_set():
            with contextlib.suppress(UserError, OSError):
                self._upload_changed()
            self._ended.wait(INTERVAL)

    def _upload_changed(self) -> None:
        for path in list(self._changed):
            # First, so that a change during the upload is not missed.
            del self._changed[path]
            try:
                self._upload(path)
            except BaseException:
                self._changed[path] = None
                raise
