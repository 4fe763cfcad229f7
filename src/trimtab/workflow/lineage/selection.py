"""Chooses the files that are recorded when a run starts, before it is known which of them tasks read."""

import collections
import contextlib
import itertools
import os
from collections.abc import Callable

from trimtab.workflow.runner.cache.dependencies import is_code
from trimtab.workflow.runner.cache.inputs import NEVER_READ
from trimtab.workflow.spec import values
from trimtab.workflow.spec.model import WorkflowFile
from trimtab.workflow.store.tree import FOLDER, Tree, TreeEntry, join

_CONFIG = (".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".conf", ".gin", ".jsonnet", "Dockerfile")
_HIDDEN_AND_WANTED = (".gitignore", ".trimtabignore", ".python-version", ".project-root")
# A folder with one of these is an environment.
ENVIRONMENT_MARKS = frozenset(("pyvenv.cfg", "conda-meta"))
# These limits keep a data set from slowing every run. A file beyond them is recorded if a task reads it.
_LARGEST_FILE, _MOST_BYTES = 2**20, 2**24
_MOST_FILES, _MOST_FOLDERS = 2000, 500
_MOST_NAMES_IN_FOLDER, _MOST_DATA_IN_FOLDER, _MOST_DATA = 500, 50, 200


def is_source(path: str) -> bool:
    """Whether it is code or config, going by its name."""
    return (is_code(path) or path.endswith(_CONFIG)) and not path.endswith((".so", ".pyc", ".jar"))


def holds_home(folder: str) -> bool:
    """Such a folder is no project, and most of what is in it has nothing to do with the run."""
    return f"{os.path.realpath(os.path.expanduser('~'))}/".startswith(f"{folder.rstrip('/')}/")


def fetched_paths(workflow: WorkflowFile) -> set[str]:
    """The inputs that come from a URL, as far as the params tell."""
    named = (file.path for task in workflow.tasks.values() for file in task.inputs or () if file.url)
    known = (path for path in named if workflow.values.keys() >= set(values.mentions(path)))
    return {os.path.normpath(values.fill(path, workflow.values)) for path in known}


def select(root: str, skip: Callable[[str], bool], *, only_source: bool) -> tuple[list[str], Tree]:
    """The files, and a tree of the folders and links. Those nearest to the top come first."""
    files, others = list[str](), Tree()
    pending, size, data = collections.deque([""]), 0, 0
    for _ in range(_MOST_FOLDERS):
        if not pending:
            break
        entries = _entries(root, folder := pending.popleft())
        if entries is None:
            continue
        others[folder] = FOLDER
        is_data_set = sum(not is_code(entry.name) for entry in entries) > _MOST_DATA_IN_FOLDER and bool(
            folder
        )
        for entry in entries:
            path = join(folder, entry.name)
            if _is_hidden(entry.name) or (is_data_set and not is_code(path)):
                continue
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    pending += [] if skip(path) else [path]
                elif entry.is_symlink():
                    others |= {} if skip(path) else {path: TreeEntry("link", content=os.readlink(entry))}
                elif entry.is_file() and len(files) < _MOST_FILES:
                    is_data = not is_source(path) and entry.name not in _HIDDEN_AND_WANTED
                    if (is_data and (only_source or data >= _MOST_DATA)) or skip(path):
                        continue
                    if (own := entry.stat().st_size) <= min(_LARGEST_FILE, _MOST_BYTES - size):
                        files.append(path)
                        size, data = size + own, data + is_data
    return files, others


def _is_hidden(name: str) -> bool:
    return name in NEVER_READ or name == "node_modules" or (name[0] == "." and name not in _HIDDEN_AND_WANTED)


def _entries(root: str, folder: str) -> list[os.DirEntry[str]] | None:
    """None for an environment or another repository, and nothing for a folder that is too large."""
    try:
        with os.scandir(f"{root}/{folder}") as listing:
            entries = list(itertools.islice(listing, _MOST_NAMES_IN_FOLDER + 1))
    except OSError:
        return None
    if folder and any(entry.name in ENVIRONMENT_MARKS or entry.name == ".git" for entry in entries):
        return None
    return sorted(entries, key=lambda entry: entry.name) if len(entries) <= _MOST_NAMES_IN_FOLDER else []
