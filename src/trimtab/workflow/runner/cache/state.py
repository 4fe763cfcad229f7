"""Gives the value that each dependency has now, for one task instance."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable
from functools import cached_property

from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.runner.cache import dependencies, variables
from trimtab.workflow.runner.cache.context import CacheContext
from trimtab.workflow.runner.cache.dependencies import MISSING, Dependency
from trimtab.workflow.runner.cache.expected import ExpectedFolder
from trimtab.workflow.runner.cache.inputs import NEVER_READ, Unread
from trimtab.workflow.runner.cache.machine import SHELL_TOOLS, installation_of
from trimtab.workflow.runner.cache.packages import METADATA
from trimtab.workflow.spec import paths, values
from trimtab.workflow.store import hard_links
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import FOLDER, Damaged, TreeEntry, join

_BUILT_IN = (values.RUN, values.SCHEDULED_TIME, values.ATTEMPT)
_MODULE_FILE = re.compile(r"[^.]+(\.py|\.pyc|(\..+)?\.so)?")


class CannotTell(Exception):
    """Only the task's pod can find this value."""


class Waiters:
    """Other runs that may want a task's result, and wait to learn whether it reads what they would."""

    def are_waiting(self) -> bool:
        return False

    def show(self, reads: str) -> None:
        """`reads` is the record so far. It is empty if the result will not be cached."""


class CurrentState:
    def __init__(
        self,
        part: Part,
        context: CacheContext,
        scanner: Scanner,
        unread: Unread,
        expected: ExpectedFolder | None = None,
    ) -> None:
        self.part, self.context, self.machine, self.unread = part, context, context.machine, unread
        self._scanner, self._expected = scanner, expected
        self._outside = Scanner("", context.machine.digests, scanner.meter)
        self._inside = f"{context.root}/"
        # Set for the check before a submit, which looks up the cache on behalf of a pod.
        self.is_remote = False
        self.waiters: Waiters | None = None
        # What to say if the hit that was found is used.
        self.warnings: list[str] = []

    @cached_property
    def given(self) -> dict[str, str]:
        return variables.given_to(self.part, dict.fromkeys(values.PER_ATTEMPT[1:], ""))

    @cached_property
    def inherited(self) -> dict[str, str]:
        """The variables that the task gets, and that the declared key does not cover."""
        hidden = {*self.given, *self.part.task.secrets}
        hidden |= {"CUDA_VISIBLE_DEVICES"} if self.part.task.gpus else set()
        own = dict(self.context.environment)
        for name in hidden:
            own.pop(name, None)
        return own | {name: self.given[name] for name in _BUILT_IN}

    @cached_property
    def search_path(self) -> tuple[str, ...]:
        text = self.given.get("PATH", self.context.environment.get("PATH", os.defpath))
        folders = (os.path.normpath(folder) for folder in text.split(":") if folder.startswith("/"))
        return self.machine.memoized(text, lambda: tuple(folders))

    @cached_property
    def versioned_volumes(self) -> list[str]:
        """The paths of volumes with a version, and their links' targets. Reads there are not recorded."""
        links = [self.full(path) for path, v in self.part.task.volumes.items() if v.version is not None]
        targets = map(os.path.realpath, links)
        return [*links, *(real for real in targets if not self._inside.startswith(f"{real.rstrip('/')}/"))]

    def full(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.context.root}/{path}"

    def as_launched(self, path: str) -> str:
        """In a run's own work folder, a full path into the user's folder stands for its copy."""
        return self.context.work.as_launched(path) if self.context.work else path

    def recorded_name(self, path: str) -> str:
        """The name that a run in the user's folder would have given to the same path."""
        if not (work := self.context.work):
            return path
        path = work.original(path)
        is_inside = self.context.root == work.root and f"{path}/".startswith(f"{work.project_root}/")
        return path[len(work.project_root) + 1 :] if is_inside else path

    def only_relinked(self, earlier_ctime: int, now: os.stat_result) -> bool:
        """Whether the file's ctime has moved only because a run's work folder linked to it."""
        ledger = self.machine.digests.path
        return bool(
            ledger and hard_links.in_folder(ledger.parent).explain(now.st_ino, earlier_ctime, now.st_ctime_ns)
        )

    def value(self, dep: Dependency) -> str:
        if self.context.work and dep.kind in dependencies.PATHS:
            dep = dep._replace(subject=self.as_launched(dep.subject))
        kind, subject, names = dep
        if self.is_remote and (kind == dependencies.PROGRAM or kind in dependencies.VARIABLES):
            raise CannotTell(kind)
        if kind in (dependencies.FILE, dependencies.EXISTS, dependencies.STAMP):
            return self._file(kind, subject)
        if kind in (dependencies.LIST, dependencies.MODULES, dependencies.NO_MODULES):
            found = self.names(subject)
            if found is None:
                return "" if kind == dependencies.NO_MODULES else MISSING
            if kind == dependencies.LIST:
                return self.listing(subject, set(found).difference(names))
            return "/".join(self.modules(subject, found, names))
        if kind == dependencies.OUTPUTS:
            return outputs_value(self.unordered_outputs(subject))
        if kind == dependencies.LINK:
            return self._link(subject)
        if kind in dependencies.PATHS:
            return self._installed(dep)
        if kind == dependencies.PROGRAM:
            return self.machine.memoized((dep, self.search_path), lambda: self._program(subject))
        if kind == dependencies.UPSTREAM:
            return hashlib.sha256(self.part.upstream).hexdigest()
        return self._variables(dep)

    def content(self, path: str) -> str:
        """The value of a FILE dependency, with a fast path for an ordinary file."""
        path = self.as_launched(path) if path[0] == "/" else path
        if self._expected is None:
            try:
                status = os.stat(path if path[0] == "/" else self._inside + path)
                return self.of_status(dependencies.FILE, path, status)
            except OSError:
                pass
        return self._file(dependencies.FILE, path)

    def _place(self, path: str) -> tuple[str, ExpectedFolder | None]:
        """The resolved path, with the expected folder if that covers it, or None for the disk."""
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
        if kind == dependencies.STAMP:
            return f"{status.st_size} {status.st_mtime_ns}"
        if kind != dependencies.FILE:
            return _of_entry(kind, TreeEntry("file", status.st_mode, status.st_size))
        if path.endswith("pyvenv.cfg"):
            return _venv_settings(self.full(path))
        scanner = self._outside if path.startswith("/") else self._scanner
        if self.context.work and self.context.work.holds(path):
            path = os.path.realpath(path)  # The digest is remembered under the user's own name for the file.
        return scanner.digest(path, status) + ("x" if status.st_mode & 0o100 else "")

    def known_digest(self, path: str, status: os.stat_result) -> str | None:
        """The file's digest, if it was hashed before with this status."""
        scanner = self._outside if path[0] == "/" else self._scanner
        return scanner.known_digest(path, disk.signature(status))

    def names(self, folder: str) -> Iterable[str] | None:
        folder, expected = self._place(folder)
        if expected:
            return expected.names(folder) if expected.entry(folder) or folder in self.unread.parents else None
        try:
            found = os.listdir(self.full(folder))
        except OSError:
            if self._file(dependencies.EXISTS, folder) != "folder":
                return None
            found = []
        if not self._expected or folder.startswith("/"):
            return found
        on_disk = {name for name in found if not self._expected.covers(join(folder, name))}
        return self._expected.names(folder) | on_disk

    def _stable_names(self, folder: str, names: Iterable[str]) -> list[str]:
        """Leaves out the outputs of this task and of later ones, which may or may not exist yet."""
        found, unread = set(names) - NEVER_READ, self.unread
        if not folder.startswith("/"):
            prefix = f"{folder}/" if folder else ""
            for path in unread.outputs_among({prefix + name for name in found}):
                if unread(path) or path in unread.parents or unread.comes_later(path):
                    found.remove(path[len(prefix) :])
        return sorted(found)

    def listing(self, folder: str, names: Iterable[str]) -> str:
        return "/" + "/".join(self._stable_names(folder, names))

    def modules(self, folder: str, found: Iterable[str], wanted: Iterable[str]) -> list[str]:
        stems = set(wanted)
        files = (name for name in found if name.partition(".")[0] in stems and _MODULE_FILE.fullmatch(name))
        return self._stable_names(folder, files)

    def unordered_outputs(self, folder: str) -> dict[str, dict[str, str]]:
        """The outputs in the folder that the task does not wait for, each with its files' values.

        A running task has cleared its outputs. Until it writes one again, that one counts as it was last
        stored, or else two tasks that run at the same time could never be cached.
        """
        inside, own = self._inside, {output.path for output in self.part.outputs}
        running = (path for path in self.context.outputs_in_progress.copy() if path.startswith(inside))
        cleared = {name for path in running if (name := path[len(inside) :]).rpartition("/")[0] == folder}
        there = {join(folder, name) for name in self.names(folder) or ()}
        found = {}
        for path in self.unread.outputs_among(there | cleared) - own:
            if self.unread.is_output(path) or self.unread.unordered_writer(path):
                found[path] = self._contents(path)
                if path in cleared and set(found[path].values()) <= {MISSING, "folder"}:
                    found[path] = self._last_stored(path)
        return found

    def _contents(self, top: str) -> dict[str, str]:
        found, pending = {}, [top]
        while pending:
            path = pending.pop()
            found[path] = self._file(dependencies.FILE, path)
            if found[path] == "folder" and os.path.realpath(self.full(path)) not in self._real_parents(path):
                pending += (join(path, name) for name in self.names(path) or () if name not in NEVER_READ)
        return found

    def _real_parents(self, path: str) -> set[str]:
        """A link to one of these would be followed without end."""
        return {os.path.realpath(self.full(parent)) for parent in ("", *paths.parents(path))}

    def _last_stored(self, top: str) -> dict[str, str]:
        with contextlib.suppress(Damaged, StopIteration):
            tree = self.context.store.tree_of(next(self.context.provenance.stored(top)).artifact)
            return {join(top, below): _of_entry(dependencies.FILE, entry) for below, entry in tree.items()}
        return {top: MISSING}

    def _link(self, path: str) -> str:
        path, expected = self._place(path)
        if expected:
            return path if expected.entry(path) else MISSING
        real = os.path.realpath(self.full(path))
        name = real.removeprefix(f"{self.context.root}/")
        return self.recorded_name(name) if os.path.exists(real) else MISSING

    def _installed(self, dep: Dependency) -> str:
        if self.is_remote:
            # Python searches the script's own folder too, which nearly always holds no distribution.
            if any(name.endswith((*METADATA, ".pth")) for name in self.names(dep.subject) or ()):
                raise CannotTell(dep.subject)
            return "" if dep.kind == dependencies.PACKAGES else MISSING
        packages = self.machine.packages(self.full(dep.subject))
        if dep.kind == dependencies.PACKAGE:
            return self._portable(packages.version(dep.names[0])) or MISSING
        if dep.kind == dependencies.PACKAGES:
            return "/".join(sorted(packages.installed.keys() - dep.names))
        return (packages.plugins if dep.kind == dependencies.PLUGINS else packages.startup_files()) or MISSING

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
        return self._file(dependencies.FILE, path) + (
            _venv_settings(f"{prefix}/pyvenv.cfg") if prefix else ""
        )

    def _variables(self, dep: Dependency) -> str:
        if dep.kind == dependencies.UNSET:
            return "/".join(name for name in dep.names if name in self.inherited)
        if dep.kind == dependencies.OTHER_VARIABLES:
            return "/".join(sorted(self.variables_among(dep.subject).difference(dep.names)))
        if (value := self.inherited.get(dep.subject)) is None:
            return MISSING
        if variables.may_hold_password(dep.subject, value):
            # Those who share the store could otherwise try passwords against the record.
            return hashlib.blake2b(os.fsencode(value), key=self.machine.private_key).hexdigest()
        return f"={self._portable(value)}"

    def variables_among(self, which: str) -> set[str]:
        return self.inherited.keys() & variables.among(tuple(self.context.environment), which)

    def _portable(self, text: str) -> str:
        root = self.context.project_root
        return re.sub(rf"{re.escape(root)}(?=$|[/: ])", "\0", text) if root in text else text


def outputs_value(outputs: dict[str, dict[str, str]]) -> str:
    """The value of an OUTPUTS dependency."""
    return ascii(sorted(item for files in outputs.values() for item in files.items() if item[1] != MISSING))


def _of_entry(kind: str, entry: TreeEntry | None) -> str:
    if entry is None or entry.kind != "file":
        return "folder" if entry and entry.kind == "folder" else MISSING
    if kind == dependencies.STAMP:
        raise CannotTell(kind)
    content = entry.content if kind == dependencies.FILE else "file"
    return content + ("x" if entry.mode & 0o100 else "")


def _venv_settings(file: str) -> str:
    """The lines of a pyvenv.cfg that matter. The others say only where and how it was made."""
    pattern = r"(?m)^(?:version|version_info|include-system-site-packages) *= *(.*)"
    with contextlib.suppress(OSError), open(file, errors="replace") as settings:
        return ascii(re.findall(pattern, settings.read()))
    return ""
