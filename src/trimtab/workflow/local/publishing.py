"""Copies a run's history and logs to its shared store while it runs, for other machines to read."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection

import msgspec

from trimtab.errors import UserError
from trimtab.workflow.core.records import Summary
from trimtab.workflow.local import history, published
from trimtab.workflow.local.following import JournalFollower
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.gc import claims
from trimtab.workflow.store.store import (
    Store,
    file_stem,
    history_path,
    in_parallel,
    logs_path,
    summary_path,
)
from trimtab.workflow.store.tree import join

# A run that ends before the first pause does is published only once.
_FIRST_PAUSE, _PAUSE = 0.5, 2.0
# An object cannot be appended to, so a growing log is sent whole, and no more often than this rate allows.
_BYTES_PER_SECOND = 10**6
# A file's size and mtime.
_Version = tuple[int, int]


class Publisher:
    """Enter it inside `Store.running`, and leave it after the run has saved its last summary."""

    def __init__(self, folder: RunFolder, store: Store, notify: Callable[[str], None]) -> None:
        self._folder, self._store, self._notify = folder, store, notify
        self._follower: JournalFollower | None = None
        # Each file's version when it was last sent, and the time of that.
        self._sent: dict[str, tuple[_Version, float]] = {}
        self._summary, self._summary_lock = b"", threading.Lock()
        self._ended, self._stack = threading.Event(), contextlib.ExitStack()

    def __enter__(self) -> None:
        name = self._folder.name
        # With read-only credentials nothing is claimed, and the store has already warned of that.
        if not self._store.reuse([logs_path(name), history_path(name), summary_path(name)]):
            return
        thread = threading.Thread(target=self._keep_publishing, daemon=True)
        thread.start()
        self._stack.callback(self._finish, thread)
        # In a thread of its own, since a large log may take minutes to send.
        self._stack.enter_context(claims.repeating(self._send_summary, published.HEARTBEAT))

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _keep_publishing(self) -> None:
        pause = _FIRST_PAUSE
        while not self._ended.wait(pause):
            began = time.monotonic()
            # The next turn tries again, and the last one reports a failure.
            with contextlib.suppress(UserError, OSError):
                self.publish(last=False)
            pause = min(max(_PAUSE, 10 * (time.monotonic() - began)), published.HEARTBEAT)

    def _finish(self, thread: threading.Thread) -> None:
        self._ended.set()
        thread.join()
        try:
            if (self._folder.path / history.SUMMARY).exists():
                self.publish(last=True)
        except (UserError, OSError) as error:
            self._notify(f"warning: the store lacks the end of this run's history and logs: {error}")

    def publish(self, *, last: bool) -> None:
        """Reads the summary first and sends it last, so that a reader finds all that it describes."""
        summary, running = self._describe()
        top, logs = str(self._folder.path), str(self._folder.logs)
        # For the same reason, the journal is measured before the logs and sent after them.
        journal = self._changed(top, [history.JOURNAL], ())
        graph_and_notices = self._changed(top, [history.GRAPH, history.NOTICES], ())
        names = [name for name, _ in disk.files_in(logs) if disk.PARTIAL not in name]
        self._send(logs, self._changed(logs, names, () if last else running), logs_path(summary.run))
        self._send(top, graph_and_notices, history_path(summary.run))
        self._send(top, journal, history_path(summary.run))
        # `given` is as it was typed, for a resume. In `params`, secrets are hidden.
        summary.given = {name: summary.params[name] for name in summary.given if name in summary.params}
        is_cut_short = last and summary.state == "running"
        data = msgspec.json.encode(published.crashed(summary) if is_cut_short else summary)
        if data != self._summary:
            self._send_summary(data)

    def _describe(self) -> tuple[Summary, tuple[str, ...]]:
        """The summary with its counts and results, and the stems of the logs that are still growing."""
        if (summary := self._folder.summary()).is_complete:
            return summary, ()
        self._follower = self._follower or JournalFollower(self._folder)
        summary, states = self._follower.read()
        return summary, tuple(file_stem(r.name) for r in states.records() if r.state == "running")

    def _changed(self, folder: str, names: Collection[str], growing: tuple[str, ...]) -> dict[str, _Version]:
        changed = {}
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(path := f"{folder}/{name}")
                known, sent_at = self._sent.get(path, ((0, 0), 0.0))
                due = (
                    sent_at + known[0] / _BYTES_PER_SECOND
                    if os.path.basename(name).startswith(growing)
                    else 0
                )
                if known != (version := (status.st_size, status.st_mtime_ns)) and time.monotonic() >= due:
                    changed[name] = version
        return changed

    def _send(self, folder: str, files: dict[str, _Version], to: str) -> None:
        def send(name: str) -> None:
            path, size = f"{folder}/{name}", files[name][0]
            self._store.backend.write(
                join(self._store.top, f"{to}/{name}"), size, disk.read_chunks(path, size)
            )
            self._sent[path] = files[name], time.monotonic()

        if self._store.backend.remote and len(files) > 1:
            in_parallel(send, files)
        else:
            for name in files:
                send(name)

    def _send_summary(self, new: bytes = b"") -> None:
        with self._summary_lock:
            if data := new or self._summary:
                name = join(self._store.top, summary_path(self._folder.name))
                self._store.backend.write(name, len(data), [data])
                self._summary = data
