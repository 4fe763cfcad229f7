"""Finds a checkpoint of release 0.1.0, whose name also covered the settings files that the task named."""

import os
import re

from trimtab.workflow.runner.cache.key import Key
from trimtab.workflow.store.scan import Scanner

# That release counted these as settings of every cached task.
_LOCK_FILE = re.compile(r"pylock[\w.-]*\.toml|(?:environment|conda-lock)\.ya?ml")


def without_metadata(checkpoints: str) -> frozenset[str]:
    """The names of the checkpoints in that folder that 0.1.0 may have left."""
    names = set(os.listdir(checkpoints)) if os.path.isdir(checkpoints) else set()
    return frozenset(name for name in names if "." not in name and f"{name}.json" not in names)


def old_name(key: Key, settings: set[str], scanner: Scanner) -> str:
    """The name that 0.1.0 would give the instance's checkpoint now."""
    locks = () if key.uncached else filter(_LOCK_FILE.fullmatch, os.listdir(scanner.root))
    trees = {path: scanner.scan(path, follow=True) for path in settings.union(locks) - key.declared}
    return key.checkpoint_with({path: tree[""] for path, tree in trees.items() if tree})
