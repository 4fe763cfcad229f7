"""Finds a checkpoint of release 0.1.0, whose name also covered the settings files that the task named.

That release did not record which files those were, so sets of them are tried until one gives the name.
"""

import itertools
import os
from collections.abc import Iterator
from pathlib import PurePath

from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.runner.cache.key import Key
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import Tree

_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin")
# Every set of this many files is tried, and each other file alone.
_LIKELIEST = 12


def without_metadata(checkpoints: str) -> frozenset[str]:
    """The names of the checkpoints in that folder that 0.1.0 may have left."""
    names = set(os.listdir(checkpoints)) if os.path.isdir(checkpoints) else set()
    return frozenset(name for name in names if "." not in name and f"{name}.json" not in names)


def old_name(names: frozenset[str], key: Key, part: Part, scanner: Scanner) -> str | None:
    """The one of `names` that this instance saved, with the values, inputs and settings that it has now."""
    words = str([part.task.scripts, part.values, part.task.env])
    files = _settings_files(scanner)
    ranked = sorted(files, key=lambda path: (PurePath(path).stem not in words, path.count("/"), path))
    together = (itertools.combinations(ranked[:_LIKELIEST], size) for size in range(2, _LIKELIEST + 1))
    sets: Iterator[tuple[str, ...]] = itertools.chain(zip(ranked), *together)
    tried = (key.checkpoint_with({path: files[path] for path in paths}) for paths in sets)
    return next((name for name in tried if name in names), None)


def _settings_files(scanner: Scanner) -> Tree:
    found: Tree = {}
    for folder, below, names in os.walk(scanner.root):
        below[:] = [] if "pyvenv.cfg" in names else [name for name in below if not name.startswith(".")]
        for full in (f"{folder}/{name}" for name in names if name.endswith(_SETTINGS)):
            if os.path.isfile(full) and os.access(full, os.R_OK):
                path = os.path.relpath(full, scanner.root)
                found[path] = scanner.scan(path, follow=True)[""]
    return found
