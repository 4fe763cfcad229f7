"""Finds the settings files that a task's scripts name, directly or through the shell scripts that they name.

The names of 0.1.0's checkpoints depend on exactly these rules, so a change would lose some of them.
"""

import contextlib
import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping

from trimtab.workflow.runner.cache.dependencies import CODE_SUFFIXES
from trimtab.workflow.spec.paths import MAGIC

# Not JSON, in which tasks often write their own progress.
_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin")
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\\.|[^\s;&|<>()`])+|>+\|?|[;&|\n]""")
_QUOTE = re.compile(r"""\\(.)|["']""")
_PIECE = re.compile(r"""[^\s=,:;'"()\[\]{}|&<>@\\]+""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}]*))?\})")
_UNKNOWN = "\0"
_OPEN = re.compile(r"\0|\{[^{}\s]*(?:,|\.\.)[^{}\s]*\}")
_ASSIGNMENT = re.compile(r"(\w+)=([^$]+)")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_SHELL = re.compile(rb"#!.*\b(?:ba|da|z)?sh\b")
_LARGEST_SCRIPT = 2**22
_LONGEST_PATH = 4096


def find(
    root: str, scripts: Iterable[str], variables: Mapping[str, str], skip: Callable[[str], bool]
) -> set[str]:
    """The paths below `root` of those that exist."""
    reader = _ScriptReader(root, variables, skip)
    for script in scripts:
        reader.read_script(script)
    while reader.unread:
        reader.read_file(reader.unread.pop())
    return {path for path in reader.files if path.endswith(_SETTINGS)}


class _ScriptReader:
    def __init__(self, root: str, variables: Mapping[str, str], skip: Callable[[str], bool]) -> None:
        self._root, self._variables, self._skip = root, dict(variables), skip
        # Every folder that a script may be in.
        self._folders = {"."}
        self.files: set[str] = set()
        self.unread: list[str] = []

    def read_file(self, path: str) -> None:
        with contextlib.suppress(OSError), open(f"{self._root}/{path}", "rb") as file:
            if path.endswith((".sh", ".bash")) or _SHELL.match(file.peek()):
                self._folders.add(posixpath.dirname(path) or ".")
                self.read_script(file.read(_LARGEST_SCRIPT).decode("utf-8-sig", "surrogateescape"))

    def read_script(self, script: str) -> None:
        previous, only_written = "", False
        for token in _WORD.findall(_COMMENT.sub("", script).replace("\\\n", " ")):
            marked = _VARIABLE.sub(self._expand, _QUOTE.sub(r"\1", token))
            word = marked.replace(_UNKNOWN, "")
            if assigned := _ASSIGNMENT.fullmatch(marked):
                self._variables[assigned[1]] = assigned[2]
            only_written = word in ("tee", "touch") or (only_written and token not in ";&|\n")
            if previous in ("cd", "pushd") and len(self._folders) < 16:
                self._folders |= {posixpath.normpath(posixpath.join(each, word)) for each in self._folders}
            if not only_written and not previous.startswith(">"):
                self._add_word(word)
                wild = MAGIC.search(token) and "'" not in token
                # What only the shell will know, such as a loop's variable, could be anything.
                if wild or (_OPEN.search(marked) and re.search(r"\w", _OPEN.sub("", marked))):
                    self._add_matches(_OPEN.sub("*", marked if wild else glob.escape(marked)))
            previous = word if token[0] not in "\"'" else ""

    def _expand(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        return "." if name == "PWD" else self._variables.get(name, variable[3] or _UNKNOWN)

    def _add_word(self, word: str) -> None:
        if len(word) <= _LONGEST_PATH:
            # The last form is what is left of "$(dirname "$0")/lib.sh".
            names = {word, word.partition("=")[2], *_PIECE.findall(word), word.removeprefix("/")} - {""}
            self._add(posixpath.join(folder, name) for folder in self._folders for name in names)

    def _add_matches(self, pattern: str) -> None:
        if pattern.strip("*") and len(pattern) <= _LONGEST_PATH and not pattern.startswith("/"):
            for folder in self._folders:
                self._add(glob.glob(posixpath.join(glob.escape(folder), pattern), root_dir=self._root))

    def _add(self, paths: Iterable[str]) -> None:
        for path in paths:
            inner = posixpath.normpath(posixpath.join(self._root, path)).removeprefix(f"{self._root}/")
            is_settings, suffix = inner.endswith(_SETTINGS), posixpath.splitext(inner)[1]
            if not (is_settings or suffix in (*CODE_SUFFIXES, "")) or inner.startswith(("/", "../")):
                continue
            if inner not in self.files and not self._skip(inner) and os.path.isfile(f"{self._root}/{inner}"):
                self.files.add(inner)
                if not is_settings:
                    self.unread.append(inner)
