"""Copies a pod's checkpoint and log to the store while its task runs, so that a lost pod costs little."""

import contextlib
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Mapping

from trimtab.errors import UserError
from trimtab.workflow.spec import paths
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.backends.backend import unmetered
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import FOLDER, Tree, TreeEntry

# The least time between two uploads of the checkpoint, and of the log.
INTERVAL = 30.0
# A save of several files has ended once none of them has changed for this long.
QUIET = 5.0
_POLL = 0.25
# A trainer keeps these open and appends to them all the time, so they cannot hold an upload up.
_LOG_SUFFIXES = (".log", ".out", ".err", ".txt", ".csv", ".tsv", ".jsonl", ".wandb")
# By its path below the folder of checkpoints, each file's real path and status.
Files = dict[str, tuple[str, os.stat_result]]


class Uploads:
    def __init__(
        self, folder: str, scratch: str, saved: Callable[[Tree, str], None], log: Callable[[], None]
    ) -> None:
        """`saved` stores a copy of `folder`, given its tree and where it lies. `log` stores the log."""
        self._folder, self._stage = folder, f"{scratch}/checkpoint"
        self._saved, self._log = saved, log
        self._places: Mapping[str, str] = {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._digests: dict[tuple[int, int, int], str] = {}
        self._logs: set[str] = set()
        # When the task was last signalled, and the files that it was writing then.
        self._interrupted: tuple[int, set[str]] = (0, set())
        # Whether the task died in the middle of a save, so that the last upload is the better one.
        self.was_cut_short = False

    def start(self, note: str, places: Mapping[str, str]) -> None:
        self._note, self._places = note, places
        self._thread.start()

    def stop(self, *, killed: bool) -> None:
        """Comes when the task has ended, and before its files are moved."""
        self.was_cut_short |= not self._ended.is_set() and self._is_half_written(killed)
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()

    def signalling(self) -> None:
        if writing := self._being_written(self._files()):
            self._interrupted = (time.time_ns(), writing)

    def _is_half_written(self, killed: bool) -> bool:
        signalled, writing = self._interrupted
        files = [(path, status) for path, status in self._files().values() if path not in self._logs]
        if killed and any(time.time() - status.st_mtime < QUIET for _, status in files):
            return True
        # One that it went on writing well after the signal was finished by its handler.
        return any(path in writing and status.st_mtime_ns < signalled + 10**8 for path, status in files)

    def _files(self) -> Files:
        return {
            os.path.join(os.path.relpath(kept, self._folder), below).rstrip("/"): (
                os.path.join(live, below).rstrip("/"),
                status,
            )
            for kept, live in self._places.items()
            for below, status in disk.files_in(live)
        }

    def _being_written(self, files: Files) -> set[str]:
        """The files that a process has open for writing, apart from the logs, which this also finds."""
        import psutil

        real = {os.path.realpath(path): path for path, _ in files.values()}
        writing: set[str] = set()
        for process in psutil.Process(os.getppid() or os.getpid()).children(recursive=True) if real else ():
            with contextlib.suppress(psutil.Error):
                for file in process.open_files():
                    if file.path in real and file.mode != "r":
                        is_log = file.path.endswith(_LOG_SUFFIXES) or "tfevents" in file.path
                        (self._logs if is_log else writing).add(real[file.path])
        return writing

    def _outline(self, files: Files) -> dict[str, tuple[int, int, int]]:
        return {name: _identity(status) for name, (path, status) in files.items() if path not in self._logs}

    def _watch(self) -> None:
        uploaded = seen = self._outline(self._files())
        changed = waiting_since = time.monotonic()
        next_upload, next_log, pause, longest_gap = 0.0, changed + QUIET, _POLL, 0.0
        while not self._ended.wait(pause):
            now = time.monotonic()
            outline = self._outline(files := self._files())
            pause = max(_POLL, 20 * (time.monotonic() - now))
            if outline != seen:
                if seen == uploaded:
                    waiting_since, longest_gap = now, 0.0
                else:
                    longest_gap = max(longest_gap, now - changed)
                self._being_written(files)
                seen, changed = outline, now
            # A task that saves every second or two is never quiet for long, so its longest pause has to do.
            quiet = min(QUIET, longest_gap / 2) if now - waiting_since > INTERVAL else QUIET
            with contextlib.suppress(UserError, OSError):
                if seen != uploaded and now >= max(next_upload, changed + quiet) and self._upload(files):
                    uploaded, next_upload = seen, now + INTERVAL
            if now >= next_log:
                began = time.monotonic()
                with contextlib.suppress(UserError, OSError):
                    self._log()
                # The whole log goes each time, so a large one goes less often.
                next_log = began + max(INTERVAL, 20 * (time.monotonic() - began))

    def _upload(self, files: Files) -> bool:
        """From hard links, which keep a file that the task replaces or deletes meanwhile."""
        if self._being_written(files):
            return False
        try:
            for name, (path, _) in files.items():
                os.makedirs(os.path.dirname(staged := f"{self._stage}/{name}"), exist_ok=True)
                shutil.copy2(path, staged) if path in self._logs else os.link(
                    path, staged, follow_symlinks=False
                )
            if os.path.exists(self._note):
                shutil.copy2(self._note, self._stage)
            outline = self._outline(files)
            if self._outline(self._files()) != outline:
                return False
            tree = self._scan_stage()
            # The store refuses a file whose bytes are no longer those that were hashed.
            if any(_identity(os.lstat(f"{self._stage}/{name}")) != known for name, known in outline.items()):
                return False
            self._saved(tree, self._stage)
            return True
        finally:
            disk.remove(self._stage)

    def _scan_stage(self) -> Tree:
        """A new hard link changes a file's ctime, so the usual ledger would hash every file each time."""
        scanner, tree = Scanner(self._stage, Ledger(), unmetered), {"": FOLDER}
        for name, status in disk.files_in(self._stage):
            tree |= dict.fromkeys(paths.with_parents(name.rpartition("/")[0]), FOLDER)
            if stat.S_ISREG(status.st_mode):
                if (identity := _identity(status)) not in self._digests:
                    self._digests[identity] = scanner.digest(name, status)
                tree[name] = TreeEntry(
                    "file", status.st_mode & 0o777, status.st_size, self._digests[identity]
                )
            elif stat.S_ISLNK(status.st_mode):
                tree[name] = TreeEntry("link", content=os.readlink(f"{self._stage}/{name}"))
        return tree


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino
