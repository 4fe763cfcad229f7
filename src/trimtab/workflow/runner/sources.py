"""Finds the folder's files that a task's scripts name, and the files that those run or import."""

import contextlib
import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from trimtab.workflow.runner import imports
from trimtab.workflow.spec import values
from trimtab.workflow.spec.paths import MAGIC

CODE = (".py", ".sh", ".bash", ".ipynb", ".R", ".r", ".jl", ".js", ".sql")
# Not JSON, in which tasks often write their own progress.
SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin")
_LOCK_FILE = re.compile(
    r"(?:uv|poetry|pdm|pixi|Pipfile|requirements[\w.-]*)\.lock|pylock[\w.-]*\.toml"
    r"|[\w.-]*(?:requirements|constraints)[\w.-]*\.(?:txt|in)|(?:environment|conda-lock)\.ya?ml"
)
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\\.|[^\s;&|<>()`])+|>+\|?|[;&|\n]""")
_QUOTE = re.compile(r"""\\(.)|["']""")
_PIECE = re.compile(r"""[^\s=,:;'"()\[\]{}|&<>@\\]+""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}]*))?\})")
_UNKNOWN = "\0"
_OPEN = re.compile(r"\0|\{[^{}\s]*(?:,|\.\.)[^{}\s]*\}")
_ASSIGNMENT = re.compile(r"(\w+)=([^$]+)")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_LARGEST_CODE = 2**22


class Sources:
    def __init__(self, root: str) -> None:
        self.root = root

    @cached_property
    def lock_files(self) -> list[str]:
        names = [name for name in os.listdir(self.root) if _LOCK_FILE.fullmatch(name)]
        return sorted(names + glob.glob("requirements/*.txt", root_dir=self.root))


class Search:
    """It errs on the side of too many files, since a rerun is better than a stale result."""

    def __init__(self, root: str, variables: Mapping[str, str], skip: Callable[[str], bool]) -> None:
        self._root, self._variables, self._skip = root, dict(variables), skip
        self._folders = {".": None}
        self._roots = dict.fromkeys([".", "src", *filter(None, variables.get("PYTHONPATH", "").split(":"))])
        self._unread: list[str] = []
        self._imports: set[tuple[str, str]] = set()
        self._tried: dict[str, bool] = {}
        self.files: set[str] = set()
        self.reads_upstream = False

    def run(self, scripts: Iterable[str], inputs: Iterable[str]) -> None:
        for script in scripts:
            self._read_shell(script)
            self._read_python(script, ".")
        for path in inputs:
            if path.endswith(".py"):
                self._add(path)
        roots = 0
        # A file that is read later may add a folder in which earlier imports are found.
        while self._unread or roots < len(self._roots):
            while self._unread:
                self._read_file(self._unread.pop())
            roots = len(self._roots)
            for module, folder in self._imports:
                for path in imports.files(module, folder, self._roots):
                    self._add(path)

    def _add(self, path: str) -> bool:
        if path not in self._tried:
            inner = posixpath.normpath(posixpath.join(self._root, path)).removeprefix(f"{self._root}/")
            found = not inner.startswith(("/", "../")) and os.path.isfile(f"{self._root}/{inner}")
            self._tried[path] = found = found and not self._skip(inner)
            if found and inner not in self.files:
                self.files.add(inner)
                self._unread.append(inner)
        return self._tried[path]

    def _read_file(self, path: str) -> None:
        folder, suffix = posixpath.dirname(path) or ".", posixpath.splitext(path)[1]
        if suffix not in (*CODE, ""):
            return
        with contextlib.suppress(OSError), open(f"{self._root}/{path}", "rb") as file:
            if not suffix and file.peek(2)[:2] != b"#!":
                return
            text = file.read(_LARGEST_CODE).decode("utf-8-sig", "surrogateescape")
            self._read_python(text, folder)
            if suffix in (".sh", ".bash") or re.match(r"#!.*\b(?:ba|da|z)?sh\b", text):
                self._folders[folder] = None
                self._read_shell(text)

    def _read_python(self, text: str, folder: str) -> None:
        self.reads_upstream |= values.UPSTREAM in text
        if "import" in text:
            self._imports.update((module, folder) for module in imports.modules(text))
            self._roots |= dict.fromkeys(imports.added_roots(text, folder))

    def _read_shell(self, script: str) -> None:
        previous, only_written = "", False
        for token in _WORD.findall(_COMMENT.sub("", script).replace("\\\n", " ")):
            marked = _VARIABLE.sub(self._expand, _QUOTE.sub(r"\1", token))
            word = marked.replace(_UNKNOWN, "")
            if assigned := _ASSIGNMENT.fullmatch(marked):
                self._variables[assigned[1]] = assigned[2]
            only_written = word in ("tee", "touch") or (only_written and token not in ";&|\n")
            if previous in ("cd", "pushd") and len(self._folders) < 16:
                entered = [posixpath.normpath(posixpath.join(folder, word)) for folder in self._folders]
                self._folders |= dict.fromkeys(entered)
                self._roots |= dict.fromkeys(entered)
            elif previous == "-m":
                self._imports.update((module, ".") for module in (word, f"{word}.__main__"))
            if word.startswith("PYTHONPATH="):
                self._roots |= dict.fromkeys(_PIECE.findall(word)[1:])
            # A file that is only written, such as a log, says nothing about the result.
            if not only_written and not previous.startswith(">"):
                self._name("Makefile" if word == "make" else word)
                wild = MAGIC.search(token) and "'" not in token
                # What only the shell will know, such as a loop's variable, could be anything.
                pattern = _OPEN.sub("*", marked if wild else glob.escape(marked))
                if wild or (_OPEN.search(marked) and re.search(r"\w", _OPEN.sub("", marked))):
                    self._match(pattern)
            previous = word if token[0] not in "\"'" else ""

    def _expand(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        return "." if name == "PWD" else self._variables.get(name, variable[3] or _UNKNOWN)

    def _name(self, word: str) -> None:
        if not word or len(word) > 4096 or word in ";&|\n":
            return
        # The last form is what is left of "$(dirname "$0")/lib.sh".
        names = {word, word.partition("=")[2], *_PIECE.findall(word), word.removeprefix("/")} - {""}
        for folder in self._folders:
            for path in (posixpath.join(folder, name) for name in names):
                if self._add(path) and path.endswith(".py"):
                    self._roots[posixpath.dirname(posixpath.normpath(path)) or "."] = None

    def _match(self, pattern: str) -> None:
        if pattern.strip("*") and len(pattern) <= 4096 and not pattern.startswith("/"):
            for folder in self._folders:
                for path in glob.glob(posixpath.join(glob.escape(folder), pattern), root_dir=self._root):
                    self._add(path)


def drop_stale_bytecode(root: str, files: Iterable[str]) -> None:
    """Python trusts a module's size and mtime, so it would run the old code after an edit that keeps both."""
    for path in files:
        if path.endswith(".py"):
            folder, name = posixpath.split(f"{root}/{path}")
            for compiled in glob.glob(glob.escape(f"{folder}/__pycache__/{name[:-3]}") + ".*.pyc"):
                with contextlib.suppress(OSError):
                    if os.stat(compiled).st_ctime_ns <= os.stat(f"{root}/{path}").st_ctime_ns:
                        os.unlink(compiled)
