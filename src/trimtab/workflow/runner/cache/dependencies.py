"""The kinds of thing that a task can depend on, and how each is written in a record and in a message."""

import functools
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from trimtab.workflow.spec import values

MISSING = "missing"

# The subject of these is a path: relative if it is in the workflow's folder, and else absolute.
FILE = "file"  # Its content and its exec bit.
EXISTS = "exists"  # Whether it is a file, a folder or missing.
STAMP = "stamp"  # Its size and mtime. For data that was not opened, or for an uncached task.
LINK = "link"  # Where it leads.
LIST = "list"  # The names in it, apart from `names`.
OUTPUTS = "outputs"  # The content of the outputs in it that the task does not wait for.
MODULES = "modules"  # Which of the modules in `names` it holds.
NO_MODULES = "no-modules"  # The same, for those that it did not hold.
PACKAGE = "package"  # The version of the one distribution in `names` that is installed there.
PACKAGES = "packages"  # Which distributions other than `names` are installed there.
PLUGINS = "plugins"  # The entry points that are installed there, and its .pth files.
STARTUP = "startup"  # Its .pth files.
PATHS = frozenset(
    (FILE, EXISTS, STAMP, LINK, LIST, OUTPUTS, MODULES, NO_MODULES, PACKAGE, PACKAGES, PLUGINS, STARTUP)
)

PROGRAM = "program"  # What PATH leads to by that name.
VARIABLE = "variable"
UNSET = "unset"  # Which of `names` are set.
OTHER_VARIABLES = "other-variables"  # Which are set besides `names`: of "all", or of the "native" ones.
UPSTREAM = "upstream"
VARIABLES = frozenset((VARIABLE, UNSET, OTHER_VARIABLES))

# These record an absence, so their value is empty. Later it lists what has appeared, joined by slashes.
_ABSENCES = {NO_MODULES: "{}", PACKAGES: "package {}", UNSET: "${}", OTHER_VARIABLES: "${}"}
CODE_SUFFIXES = (".py", ".sh", ".bash", ".ipynb", ".R", ".r", ".jl", ".js", ".sql")
_MORE_CODE = (
    *(".pyc", ".pyx", ".so", ".c", ".cc", ".cpp", ".cu", ".h", ".go", ".rs", ".java", ".jar", ".lua", ".pl"),
    *(".rb", ".ts", ".mk", ".lock", "Makefile", "pyproject.toml", "pyvenv.cfg", "requirements.txt"),
)


class Dependency(NamedTuple):
    kind: str
    subject: str = ""
    names: tuple[str, ...] = ()

    @classmethod
    def about(cls, kind: str, subject: str, names: Iterable[str]) -> "Dependency":
        return cls(kind, subject, tuple(sorted(names)))

    @staticmethod
    @functools.lru_cache(maxsize=1024)  # Most labels are the same for all of a run's tasks.
    def parse(label: str) -> "Dependency":
        kind, _, rest = label.partition(" ")
        subject, _, names = rest.partition("\0")
        return Dependency(kind, subject, tuple(names.split("/")) if names else ())

    @property
    def label(self) -> str:
        return f"{self.kind} {self.subject}" + (f"\0{'/'.join(self.names)}" if self.names else "")

    def describe(self, now: str) -> list[str]:
        """Names what has changed, for a message. `now` is the current value."""
        if form := _ABSENCES.get(self.kind):
            folder = self.subject if self.kind == NO_MODULES else ""
            return [form.format(posixpath.join(folder, name)) for name in now.split("/")]
        place = self.subject or "the folder"
        forms = {
            LIST: f"the list of files in {place}",
            OUTPUTS: f"other tasks' outputs in {place}",
            MODULES: f"the modules in {place}",
            PACKAGE: f"package {''.join(self.names)}",
            PLUGINS: "the installed plugins",
            STARTUP: "the installed .pth files",
            PROGRAM: f"program {place}",
            VARIABLE: f"${place}",
            UPSTREAM: "$TRIMTAB_UPSTREAM",
        }
        return [forms.get(self.kind, place)]

    @property
    def is_data(self) -> bool:
        """Whether it is about data or settings, going by its name."""
        if self.kind in (FILE, EXISTS, STAMP, LINK):
            return not is_code(self.subject)
        return self.kind in (LIST, UPSTREAM)


# The attempt's number changes with each retry, so a resume ignores it.
ATTEMPT = Dependency(VARIABLE, values.ATTEMPT)


def is_code(path: str) -> bool:
    return path.endswith(CODE_SUFFIXES + _MORE_CODE) or ".so." in path or "-packages/" in path
