"""A fast path for the folders in which a task reads many data files."""

import contextlib
import operator
import os
import stat
from collections import defaultdict
from typing import NamedTuple, cast

from trimtab.workflow.runner.cache import dependencies, environment
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace

# A folder takes the fast path from this many files that were read in it.
_FEWEST_FILES = 8
# To hash a larger file while the task runs would delay the task's output.
_HASHED_EARLY = 2**16
# The bits of a mode that give a file's type, and its exec bit.
_TYPE_AND_EXEC = 0o170100
_NOT_DATA = (*environment.SCRIPTS, "pyvenv.cfg")
_MORE_THAN_LOOKING = ~(events.STAT | events.ACCESS)
_LABEL = f"{dependencies.FILE} "


class _TracedStatus(NamedTuple):
    """The tracer's status of a file, in place of another call of `os.stat`."""

    st_mode: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_ino: int


_status = operator.attrgetter(*_TracedStatus._fields)


def hash_early(state: CurrentState, trace: Trace, read: list[str]) -> None:
    """Hashes small files while the task runs. On another core, that adds nothing to the run's time."""
    inside = state.full("")
    for path in read:
        first, name = trace.first[path], path.removeprefix(inside)
        if not first or first[0] & _TYPE_AND_EXEC != stat.S_IFREG or name.endswith(_NOT_DATA):
            continue
        if digest := state.known_digest(name, cast(os.stat_result, _TracedStatus(*first))):
            trace.hashed[path] = digest
        elif first[1] < _HASHED_EARLY and (name != path or not state.machine.is_platform(path)):
            try:
                # The path may lead to another file by now.
                if (now := os.stat(path)).st_ctime_ns == first[3] and now.st_ino == first[4]:
                    trace.hashed[path] = state.of_status(dependencies.FILE, name, now)
            except OSError:
                continue


def add_dependencies(usage: Usage, trace: Trace, declared: set[str]) -> dict[str, int]:
    """Returns the uses that are left for the slow path."""
    if not usage.exact or len(trace.uses) < _FEWEST_FILES:
        return trace.uses
    folders: dict[str, list[str]] = defaultdict(list)
    for path, how in trace.uses.items():
        if how & _MORE_THAN_LOOKING == events.READ:
            folders[path.rpartition("/")[0]].append(path)
    rest = trace.uses.copy()
    for folder, files in folders.items():
        if len(files) >= _FEWEST_FILES and _is_ordinary(usage, folder):
            # One file stays, so that the slow path sees that the folder was used.
            with contextlib.suppress(OSError):
                _add_files(usage, trace, files[1:], declared, rest)
    return rest


def _add_files(
    usage: Usage, trace: Trace, files: list[str], declared: set[str], rest: dict[str, int]
) -> None:
    """Adds those of one folder's files that have not changed, and removes them from `rest`."""
    state, values, folder = usage.state, usage.values, files[0].rpartition("/")[0]
    name_at, base_at = len(folder) - len(folder.removeprefix(state.full(""))), len(folder) + 1
    names = [path[name_at:] for path in files]
    skipped = state.unread.outputs_among(set(names)) | declared.intersection(names)
    # A look-up in an open folder is quicker than one by the full path.
    opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name, path in zip(names, files, strict=True):
            if not (first := trace.first[path]) or name in skipped:
                continue
            if _status(now := os.stat(path[base_at:], dir_fd=opened)) != first:
                continue
            if not (value := trace.hashed.get(path)):
                if now.st_mode & _TYPE_AND_EXEC != stat.S_IFREG or name.endswith(_NOT_DATA):
                    continue
                value = state.of_status(dependencies.FILE, name, now)
            values[_LABEL + name] = value
            del rest[path]
    finally:
        os.close(opened)


def _is_ordinary(usage: Usage, folder: str) -> bool:
    """Whether no special rule applies to the files in the folder."""
    name, unread = usage.name_of(folder), usage.state.unread
    if not name or "__pycache__" in name or any(own.startswith(f"{folder}/") for own in usage.own):
        return False
    if name.startswith("/"):
        return not usage.state.machine.is_platform(folder) and folder not in usage.state.search_path
    return not unread.is_output(name) and not unread.unordered_writer(name)
