"""Gives the value that each fact has now, for one task instance."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable
from functools import cached_property

from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.runner import commands
from trimtab.workflow.runner.cache import facts, variables
from trimtab.workflow.runner.cache.expected import Expected
from trimtab.workflow.runner.cache.facts import MISSING, Fact
from trimtab.workflow.runner.cache.machine import SHELL_TOOLS, installation_of
from trimtab.workflow.runner.cache.packages import METADATA
from trimtab.workflow.runner.context import Site
from trimtab.workflow.runner.inputs import NEVER_READ, Unread
from trimtab.workflow.spec import values
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import FOLDER, TreeEntry, join

_BUILT_IN = (values.RUN, values.SCHEDULED_TIME, values.ATTEMPT)
_MODULE_FILE = re.compile(r"[^.]+(\.py|\.pyc|(\..+)?\.so)?")


class CannotTell(Exception):
    """Only the task's pod can see it."""


class State:
    def __init__(
        self, part: Part, site: Site, scanner: Scanner, unread: Unread, expected: Expected | None = None
    ) -> None:
        self.part, self.site, self.machine, self.unread = part, site, site.machine, unread
        self._scanner, self._expected = scanner, expected
        self._outside = Scanner("", site.machine.digests, scanner.meter)
        self._inside = f"{site.root}/"
        # Set when this process asks on behalf of a pod.
        self.is_remote = False

    @cached_property
    def given(self) -> dict[str, str]:
        return commands.variables(self.part, dict.fromkeys(values.PER_ATTEMPT[1:], ""))

    @cached_property
    def inherited(self) -> dict[str, str]:
        """The variables that the task gets, and that the declared key does not cover."""
        hidden = {*self.given, *self.part.task.secrets}
        hidden |= {"CUDA_VISIBLE_DEVICES"} if self.part.task.gpus else set()
        own = {name: value for name, value in self.site.environment.items() if name not in hidden}
        return own | {name: self.given[name] for name in _BUILT_IN}

    @cached_property
    def search_path(self) -> tuple[str, ...]:
        text = self.given.get("PATH", self.site.environment.get("PATH", os.defpath))
        return self.machine.recall(
            text,
            lambda: tuple(os.path.normpath(folder) for folder in text.split(":") if folder.startswith("/")),
        )

    def full(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.site.root}/{path}"

    def value(self, fact: Fact) -> str:
        kind, subject, names = fact
        if self.is_remote and (kind == facts.PROGRAM or kind in facts.VARIABLES):
            raise CannotTell(kind)
        if kind in (facts.FILE, facts.EXISTS, facts.STAMP):
            return self._file(kind, subject)
        if kind in (facts.LIST, facts.MODULES, facts.NO_MODULES):
            found = self.names(subject)
            if found is None:
                return "" if kind == facts.NO_MODULES else MISSING
            if kind == facts.LIST:
                return self.listing(subject, set(found).difference(names))
            return "/".join(self.modules(subject, found, names))
        if kind == facts.LINK:
            return self._link(subject)
        if kind in facts.PATHS:
            return self._installed(fact)
        if kind == facts.PROGRAM:
            return self.machine.recall((fact, self.search_path), lambda: self._program(subject))
        if kind == facts.UPSTREAM:
            return hashlib.sha256(self.part.upstream).hexdigest()
        return self._variables(fact)

    def content(self, path: str) -> str:
        """The value of a FILE fact, by the shortest way for an ordinary file."""
        if self._expected is None:
            try:
                return self.of_status(
                    facts.FILE, path, os.stat(path if path[0] == "/" else self._inside + path)
                )
            except OSError:
                pass
        return self._file(facts.FILE, path)

    def _place(self, path: str) -> tuple[str, Expected | None]:
        """Where to look for the path: in what is expected, or else on the disk."""
        if self._expected and not path.startswith("/"):
            path = self._expected.follow(path)
            if not path.startswith(("/", "../")) and self._expected.covers(path):
                return path, self._expected
        if self.is_remote:
            raise CannotTell(path)
        return path, None

    def _file(self, kind: str, path: str) -> str:
        path, expected = self._place(path)
        if expected:
            return _of_entry(kind, expected.entry(path) or (FOLDER if path in self.unread.parents else None))
        try:
            return self.of_status(kind, path, os.stat(self.full(path)))
        except PermissionError:
            return "unreadable"
        except OSError:
            will_exist = path in self.unread.parents or (self._expected and self._expected.entry(path))
            return "folder" if will_exist else MISSING

    def of_status(self, kind: str, path: str, status: os.stat_result) -> str:
        if not stat.S_ISREG(status.st_mode):
            return "folder" if stat.S_ISDIR(status.st_mode) else "special"
        if kind == facts.STAMP:
            return f"{status.st_size} {status.st_mtime_ns}"
        if kind != facts.FILE:
            return _of_entry(kind, TreeEntry("file", status.st_mode, status.st_size))
        if path.endswith("pyvenv.cfg"):
            return _settings_of_environment(self.full(path))
        scanner = self._outside if path.startswith("/") else self._scanner
        return scanner.digest(path, status) + ("x" if status.st_mode & 0o100 else "")

    def is_hashed(self, path: str, status: os.stat_result) -> bool:
        return self._scanner.known_digest(path, disk.signature(status)) is not None

    def names(self, folder: str) -> Iterable[str] | None:
        folder, expected = self._place(folder)
        if expected:
            return expected.names(folder) if expected.entry(folder) or folder in self.unread.parents else None
        try:
            found = os.listdir(self.full(folder))
        except OSError:
            if self._file(facts.EXISTS, folder) != "folder":
                return None
            found = []
        if not self._expected or folder.startswith("/"):
            return found
        return self._expected.names(folder).union(
            n for n in found if not self._expected.covers(join(folder, n))
        )

    def _shown(self, folder: str, names: Iterable[str]) -> list[str]:
        """What the task writes, and what later tasks do, may or may not be there when it starts."""
        found, unread = set(names) - NEVER_READ, self.unread
        if not folder.startswith("/"):
            prefix = f"{folder}/" if folder else ""
            for path in unread.outputs_among({prefix + name for name in found}):
                if unread(path) or path in unread.parents or unread.comes_later(path):
                    found.remove(path[len(prefix) :])
        return sorted(found)

    def listing(self, folder: str, names: Iterable[str]) -> str:
        return "/" + "/".join(self._shown(folder, names))

    def modules(self, folder: str, found: Iterable[str], wanted: Iterable[str]) -> list[str]:
        stems = set(wanted)
        return self._shown(
            folder, (n for n in found if n.partition(".")[0] in stems and _MODULE_FILE.fullmatch(n))
        )

    def _link(self, path: str) -> str:
        path, expected = self._place(path)
        if expected:
            return path if expected.entry(path) else MISSING
        real = os.path.realpath(self.full(path))
        return real.removeprefix(f"{self.site.root}/") if os.path.exists(real) else MISSING

    def _installed(self, fact: Fact) -> str:
        if self.is_remote:
            # Python searches the script's own folder too, which nearly always holds no distribution.
            if any(name.endswith((*METADATA, ".pth")) for name in self.names(fact.subject) or ()):
                raise CannotTell(fact.subject)
            return "" if fact.kind == facts.PACKAGES else MISSING
        packages = self.machine.packages(self.full(fact.subject))
        if fact.kind == facts.PACKAGE:
            return self._portable(packages.version(fact.names[0])) or MISSING
        if fact.kind == facts.PACKAGES:
            return "/".join(sorted(packages.installed.keys() - fact.names))
        return (packages.plugins if fact.kind == facts.PLUGINS else packages.startup_files()) or MISSING

    def _program(self, name: str) -> str:
        if not (path := self.machine.which(name, self.search_path)):
            return MISSING
        if name in SHELL_TOOLS and self.machine.is_platform(path):
            return "the system's"
        if prefix := installation_of(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if file.read(2) == b"#!":
                    # Installers write the environment's own path into its scripts.
                    return hashlib.sha256(file.read().replace(os.fsencode(prefix), b"")).hexdigest()
        return self._file(facts.FILE, path) + _settings_of_environment(
            f"{prefix}/pyvenv.cfg" if prefix else ""
        )

    def _variables(self, fact: Fact) -> str:
        if fact.kind == facts.UNSET:
            return "/".join(name for name in fact.names if name in self.inherited)
        if fact.kind == facts.OTHER_VARIABLES:
            return "/".join(sorted(self.variables_among(fact.subject).difference(fact.names)))
        if (value := self.inherited.get(fact.subject)) is None:
            return MISSING
        if variables.may_hold_password(fact.subject, value):
            # Those who share the store could otherwise try passwords against the record.
            return hashlib.blake2b(os.fsencode(value), key=self.machine.private_key).hexdigest()
        return f"={self._portable(value)}"

    def variables_among(self, which: str) -> set[str]:
        return self.inherited.keys() & variables.among(tuple(self.site.environment), which)

    def _portable(self, text: str) -> str:
        return (
            re.sub(rf"{re.escape(self.site.home)}(?=$|[/: ])", "\0", text) if self.site.home in text else text
        )


def _of_entry(kind: str, entry: TreeEntry | None) -> str:
    if entry is None or entry.kind != "file":
        return "folder" if entry and entry.kind == "folder" else MISSING
    if kind == facts.STAMP:
        raise CannotTell(kind)
    content = entry.content if kind == facts.FILE else "file"
    return content + ("x" if entry.mode & 0o100 else "")


def _settings_of_environment(file: str) -> str:
    """The rest of a pyvenv.cfg says where it is and how it was made."""
    try:
        with open(file, errors="replace") as settings:
            return ascii(
                re.findall(
                    r"(?m)^(?:version|version_info|include-system-site-packages) *= *(.*)", settings.read()
                )
            )
    except OSError:
        return ""
