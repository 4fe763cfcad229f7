"""Finds the script files that a task starts with, so that clearing its outputs never deletes one."""

import itertools
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from trimtab.workflow.spec import shell
from trimtab.workflow.spec.model import Task

_INTERPRETER = re.compile(r"python[\d.]*|(ba|z|da)?sh|Rscript|julia|node|perl|ruby|torchrun|source|\.")
# These write no file, so a script that the next command runs must have been there before.
_WRITE_NOTHING = frozenset(("set", "export", "unset", "echo", "printf", "mkdir", "true", ":", "source", "."))
_WRAPPERS = frozenset(("exec", "time", "env", "nice", "uv", "poetry", "pixi", "accelerate", "run", "launch"))


def scripts_of(task: Task, folder: Path) -> Iterator[str]:
    """The folder's files that the task runs before anything could have written them."""
    here = ""
    for words in _commands(task):
        while words and (words[0] in _WRAPPERS or re.match(r"\w+=", words[0])):
            words = words[1:]
        if not words:
            continue
        if words[0] == "cd":
            here = posixpath.join(here, "".join(words[1:2]))
            continue
        candidates = (posixpath.normpath(posixpath.join(here, word)) for word in _candidates(words))
        yield from (path for path in candidates if os.path.isfile(folder / path))
        if words[0] not in _WRITE_NOTHING or any(">" in word for word in words):
            return


def _candidates(words: list[str]) -> list[str]:
    if not _INTERPRETER.fullmatch(posixpath.basename(words[0])):
        return [words[0]] if "/" in words[0] else []
    for flag, word in itertools.pairwise(words):
        if flag == "-m":
            module = word.replace(".", "/")
            return [f"{module}.py", f"{module}/__main__.py"]
        if flag == "-c":
            break
        if not word.startswith("-") and not word.isdigit():
            return [word]
    return []


def _commands(task: Task) -> Iterator[list[str]]:
    for script in task.scripts:
        if shell.picks_interpreter(script):
            return
        for line in script.replace("\\\n", " ").splitlines():
            # shlex is slow, and most lines have no quotes or operators.
            if re.fullmatch(r"[\w ./=,:+$-]*", line):
                yield line.split()
                continue
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words: list[str] = []
            try:
                for word in lexer:
                    if word in (";", "&&", "||", "|", "&"):
                        yield words
                        words = []
                    else:
                        words.append(word)
            except ValueError:
                return
            yield words
