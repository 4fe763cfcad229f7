"""Chooses the files of the workflow's folder that are copied for a task that runs somewhere else."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from trimtab.errors import UserError
from trimtab.text import decode
from trimtab.workflow.spec.paths import STATE_FOLDER
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import Tree

if TYPE_CHECKING:
    import pathspec

IGNORE_FILES = (".gitignore", ".trimtabignore")


def take(scanner: Scanner, leave_out: Callable[[str], bool]) -> Tree:
    root = Path(os.path.abspath(scanner.root))
    is_ignored = ignore_test(str(root))

    def skip(path: str) -> bool:
        full = root / path
        if full.name in (".git", STATE_FOLDER, "__pycache__") or full.name.startswith(".env"):
            return True
        is_environment = any(os.path.exists(full / mark) for mark in ("pyvenv.cfg", "conda-meta"))
        return is_environment or leave_out(path) or is_ignored(path)

    return scanner.scan("", skip=skip)


def ignore_test(folder: str, by_git: Collection[str] | None = None) -> Callable[[str], bool]:
    """Tells whether a path is ignored, given that its parent is not.

    With `by_git`, the paths that git ignores there, only trimtab's own ignore files are read.
    """
    root, names = Path(folder), IGNORE_FILES if by_git is None else IGNORE_FILES[1:]
    # As for git, the ignore files above the folder count too, up to the top of its repository.
    top = next((above for above in (root, *root.parents) if (above / ".git").exists()), root)

    @functools.cache
    def rules_in(place: Path) -> "list[tuple[Path, pathspec.GitIgnoreSpec]]":
        """The nearest come first."""
        own = _read_rules(place, names)
        return ([(place, own)] if own else []) + ([] if place == top else rules_in(place.parent))

    rules_for = functools.cache(lambda parent: rules_in(root / parent))

    def is_ignored(path: str) -> bool:
        if by_git and (path in by_git or "" in by_git):
            return True
        for place, spec in rules_for(path.rpartition("/")[0]):
            full = root / path
            suffix = "/" if full.is_dir() and not full.is_symlink() else ""
            if (verdict := spec.check_file(f"{full.relative_to(place)}{suffix}").include) is not None:
                return verdict
        return False

    return is_ignored


def _read_rules(folder: Path, names: Iterable[str]) -> "pathspec.GitIgnoreSpec | None":
    lines = [
        line for name in names if (folder / name).is_file() for line in _read_text(folder / name).splitlines()
    ]
    if not lines:
        return None
    import pathspec

    valid = []
    for line in lines:
        # git skips a line that is not a valid pattern.
        with contextlib.suppress(ValueError, re.error):
            pathspec.GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return pathspec.GitIgnoreSpec.from_lines(valid)


def _read_text(file: Path) -> str:
    with contextlib.suppress(UnicodeError):
        # A NUL means mixed encodings, as PowerShell's ">>" makes them. Such lines would ignore nothing.
        if "\0" not in (text := decode(file.read_bytes(), "surrogateescape")):
            return text
    raise UserError(f"{file}: cannot read it as text. Save it as UTF-8.")
