"""Asks git for a folder's commit, its uncommitted changes and its ignored files."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from trimtab.workflow.lineage.origin import GitState
from trimtab.workflow.lineage.screening import bare_url

_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-z")
_WHAT = ("--untracked-files=normal", "--ignored=matching", "--ignore-submodules=dirty", ".")
_MOST_CHANGES = 100
# How many fields come before the path, by the first letter of a line of the status.
_FIELDS = {"1": 8, "u": 10, "?": 1, "!": 1}


class GitAnswer(NamedTuple):
    commit: GitState
    # Paths in the folder. "" means that the folder itself is ignored.
    ignored: set[str]


class GitQuery:
    """Starts git at once, so that the caller can do other work before it asks for the answer."""

    def __init__(self, folder: str) -> None:
        self._folder, self.top = folder, _top_of(folder)
        self._answers: list[Callable[[], str | None]] = []
        with contextlib.suppress(FileNotFoundError):  # git is not installed.
            if self.top:
                self._answers.append(_start(folder, *_STATUS, *_WHAT))
                self._answers.append(_start(folder, "config", "--get", "remote.origin.url"))

    def status(self, leave_out: Callable[[str], bool]) -> GitAnswer | None:
        """None if git knows nothing of the folder."""
        lines, remote = [answer() for answer in self._answers] or (None, None)
        if lines is None or not self.top:
            return None
        prefix = f"{self._folder}/".removeprefix(f"{self.top.rstrip('/')}/")
        headers, changed, ignored = {}, list[str](), set[str]()
        for line in lines.split("\0"):
            if header := re.fullmatch(r"# branch\.(\w+) ([^(].*)", line) if line[:1] == "#" else None:
                headers[header[1]] = header[2]
            elif fields := _FIELDS.get(line[:1]):
                path = line.split(" ", fields)[-1][len(prefix) :].rstrip("/")
                if line[0] == "!":
                    ignored.add(path)
                elif len(changed) < _MOST_CHANGES and not leave_out(path):
                    changed.append(path or ".")
        url = bare_url(remote.strip()) if remote else None
        return GitAnswer(GitState(headers.get("oid"), headers.get("head"), url, sorted(changed)), ignored)


def _top_of(folder: str) -> str | None:
    while not os.path.exists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def _start(folder: str, *words: str) -> Callable[[], str | None]:
    """Returns a function that waits for the output. Importing subprocess would take longer than git does."""
    # A git hook that starts a run has these set for its own repository.
    environment = {k: v for k, v in os.environb.items() if k not in (b"GIT_DIR", b"GIT_INDEX_FILE")}
    reading, writing = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
    try:
        command = ["git", "--no-optional-locks", "-C", folder, *words]
        process = os.posix_spawnp("git", command, environment, file_actions=actions)
    except OSError:
        os.close(reading)
        raise
    finally:
        os.close(writing)

    def wait() -> str | None:
        with open(reading, "rb") as pipe:
            output = pipe.read()
        with contextlib.suppress(ChildProcessError):  # The caller ignores SIGCHLD.
            if os.waitpid(process, 0)[1]:
                return None
        return os.fsdecode(output)

    return wait
