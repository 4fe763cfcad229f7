"""Finds the modules that Python text may import. Patterns, unlike a parser, read any version and `-c`."""

import posixpath
import re
from collections.abc import Iterable, Iterator

_START = r"""(?:^|[;:"'])[ \t]*"""
_IMPORT = re.compile(rf"{_START}import[ \t]+((?:[\w., \t]|\\\r?\n)+)", re.MULTILINE)
_FROM = re.compile(
    rf"{_START}from[ \t]+([\w.]+)[ \t]+import\b[ \t]*(\((?:\#[^\n]*+|[^()\#]++)*+\)|(?:[\w, \t]|\\\r?\n)*)",
    re.MULTILINE,
)
_BY_NAME = re.compile(r"""(?:import_module|__import__|run_module)\(\s*["']([\w.]+)["']""")
_SEARCH_PATH = re.compile(r"sys\.path\b.{0,300}")


def modules(text: str) -> set[str]:
    found = set(_BY_NAME.findall(text))
    for names in _IMPORT.findall(text):
        found.update(re.findall(r"[\w.]+", names))
    for package, names in _FROM.findall(text):
        found.add(package)
        dot = "" if package.endswith(".") else "."
        found.update(f"{package}{dot}{name}" for name in re.findall(r"\w+", names))
    return found


def added_roots(text: str, folder: str) -> list[str]:
    """The folders that a file in `folder` may put on `sys.path`."""
    roots = []
    for line in _SEARCH_PATH.findall(text):
        below = "/".join(part.strip("/") for part in re.findall(r"""["']([\w./ -]+)["']""", line))
        bases = (".", folder, f"{folder}/..", f"{folder}/../..")
        roots += [posixpath.normpath(f"{base}/{below}") for base in bases]
    return roots


def files(module: str, folder: str, roots: Iterable[str]) -> Iterator[str]:
    """Each file that importing `module` from a file in `folder` could run."""
    name = module.lstrip(".")
    if levels := len(module) - len(name):
        roots = [folder + "/.." * (levels - 1)]
        yield f"{folder}{'/..' * (levels - 1)}/__init__.py"
    for root in roots:
        for part in filter(None, name.split(".")):
            root = f"{root}/{part}"
            yield from (f"{root}.py", f"{root}/__init__.py")
