"""Chooses the files of the workflow's folder that are copied for a task that runs somewhere else."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

import pathspec

from trimtab.errors import UserError
from trimtab.text import decode
from trimtab.workflow.spec.paths import STATE_FOLDER
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import Tree

IGNORE_FILES = (".gitignore", ".trimtabignore")


def take(scanner: Scanner, leave_out: Callable[[str], bool]) -> Tree:
    root = Path(os.path.abspath(scanner.root))
    # As for git, the ignore files above the folder count too, up to the top of its repository.
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    rules: dict[Path, pathspec.GitIgnoreSpec | None] = {}

    def is_ignored(full: Path) -> bool:
        suffix = "/" if full.is_dir() and not full.is_symlink() else ""
        for folder in full.parents[: len(full.parts) - len(top.parts)]:
            if folder not in rules:
                rules[folder] = _read_rules(folder)
            if spec := rules[folder]:
                verdict = spec.check_file(f"{full.relative_to(folder)}{suffix}").include
                if verdict is not None:
                    return verdict
        return False

    def skip(path: str) -> bool:
        full = root / path
        if full.name in (".git", STATE_FOLDER, "__pycache__") or full.name.startswith(".env"):
            return True
        is_environment = any(os.path.exists(full / mark) for mark in ("pyvenv.cfg", "conda-meta"))
        return is_environment or leave_out(path) or is_ignored(full)

    return scanner.scan("", skip=skip)


def _read_rules(folder: Path) -> pathspec.GitIgnoreSpec | None:
    lines: list[str] = []
    for name in IGNORE_FILES:
        if (folder / name).is_file():
            lines += filter(_is_pattern, _read_text(folder / name).splitlines())
    return pathspec.GitIgnoreSpec.from_lines(lines) if lines else None


def _read_text(file: Path) -> str:
    with contextlib.suppress(UnicodeError):
        # A NUL means mixed encodings, as PowerShell's ">>" makes them. Such lines would ignore nothing.
        if "\0" not in (text := decode(file.read_bytes(), "surrogateescape")):
            return text
    raise UserError(f"{file}: cannot read it as text. Save it as UTF-8.")


def _is_pattern(line: str) -> bool:
    """git skips a line that is not a valid pattern."""
    try:
        pathspec.GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
