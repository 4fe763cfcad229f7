"""Where reads cannot be observed, lists everything that the task may have read."""

import contextlib
import functools
import glob
import json
import os
import re
import stat
import subprocess
from collections.abc import Iterator

from trimtab.workflow.runner.cache import dependencies, packages, traced
from trimtab.workflow.runner.cache.dependencies import Dependency
from trimtab.workflow.runner.cache.inputs import NEVER_READ
from trimtab.workflow.runner.cache.state import CurrentState, outputs_value
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.recorder import source_of, status_of
from trimtab.workflow.runner.observe.trace import Trace

_ASK_PYTHON = "import json, sys; print(json.dumps(sys.path[1:]))"


class FolderScan:
    """The folder, each Python's packages with the source of editable ones, programs, and all variables."""

    def __init__(self, state: CurrentState) -> None:
        self._state, self._root = state, state.context.root
        self._sites: set[str] = set()
        # The device and inode of each folder that has been scanned.
        self._visited: set[tuple[int, int]] = set()
        self._events: list[events.Event] = [(events.VARIABLE, b"", None)]
        # By folder, the outputs in it that the task does not wait for.
        self._outputs: dict[str, dict[str, dict[str, str]]] = {}
        words = {word for script in state.part.task.scripts for word in re.findall(r"[\w./~+-]+", script)}
        self._programs = sorted({"python", "python3", *(word for word in words if "/" not in word)})
        self._walk(self._root)
        # Count which commit is checked out, but not the whole history.
        for path in ("HEAD", "refs/heads", "packed-refs"):
            self._walk(f"{self._root}/.git/{path}")
        if not state.machine.is_pod:
            self._add_pythons(word for word in words if re.search(r"/bin/[\w.-]+$", word))

    def add_dependencies(self, usage: Usage, trace: Trace, declared: set[str]) -> None:
        """`trace` holds what is known of the task's own reads and writes, if anything."""
        trace.add(self._events)
        unlisted = {folder: list(map(os.path.basename, found)) for folder, found in self._outputs.items()}
        traced.add_dependencies(usage, trace, declared, unlisted)
        for dep in self._installed():
            usage.add(dep)
        for folder, before in self._outputs.items():
            usage.values[Dependency(dependencies.OUTPUTS, folder).label] = outputs_value(before)
            now = self._state.unordered_outputs(folder) if usage.exact else before
            usage.edited += [path for path in before.keys() | now.keys() if before.get(path) != now.get(path)]
        mounted = self._state.machine.mounts
        known = tuple(f"{path}/" for path in (*self._state.context.internal, *self._state.versioned_volumes))
        # The task's `pod` or a webhook has added such a mount, and the scan did not enter it.
        if usage.exact and (mounts := [m for m in mounted if os.path.isdir(m) and not m.startswith(known)]):
            usage.unseen = f"it may have read {mounts[0]}"

    def add_dependencies_afterwards(self, usage: Usage, trace: Trace, declared: set[str]) -> None:
        """For a scan that was made after the task began. Files that have changed since count as edited."""
        files = [(os.fsdecode(path), found) for how, path, found in self._events if how == events.READ]
        outputs = (contents for found in self._outputs.values() for contents in found.values())
        others = [self._state.full(path) for each in outputs for path in each if each[path] != "folder"]
        files += [(path, status_of(os.fsencode(path))) for path in others]
        newer = (path for path, found in files if isinstance(found, tuple) and found[3] > trace.began)
        changed = [path.removeprefix(f"{self._root}/") for path in newer if not trace.wrote(path)]
        self.add_dependencies(usage, trace, declared)
        usage.edited += changed
        if not usage.exact:
            # These are most likely the task's own logs, which may grow further before a crash.
            gone = {(kind, name) for name in changed for kind in (dependencies.FILE, dependencies.STAMP)}
            gone |= {(dependencies.LIST, os.path.dirname(name)) for name in changed}
            usage.values = {
                label: v for label, v in usage.values.items() if Dependency.parse(label)[:2] not in gone
            }

    def _installed(self) -> Iterator[Dependency]:
        state = self._state
        for name in () if state.machine.is_pod else self._programs:
            if state.machine.which(name, state.search_path):
                yield Dependency(dependencies.PROGRAM, name)
        for site in sorted(self._sites):
            name, installed = site.removeprefix(f"{self._root}/"), state.machine.packages(site).installed
            yield from (Dependency(dependencies.PACKAGE, name, (distribution,)) for distribution in installed)
            yield Dependency.about(dependencies.PACKAGES, name, installed)
        if state.part.needs:
            yield Dependency(dependencies.UPSTREAM)

    def _walk(self, top: str) -> None:
        pending = [self._state.as_launched(top)]
        while pending:
            path = pending.pop()
            name = path.removeprefix(f"{self._root}/")
            if name != path and self._counts_elsewhere(name):
                continue
            if not (found := status_of(encoded := os.fsencode(path))):
                continue
            if stat.S_ISREG(found[0]):
                self._events.append((events.READ, encoded, found))
            elif stat.S_ISDIR(found[0]):
                if (identity := (_device_of(path), found[4])) not in self._visited:
                    self._visited.add(identity)
                    pending += self._enter(path)
                elif os.path.islink(path):
                    # The folder's files are recorded under another name, so record where this link leads.
                    self._events.append((events.RESOLVE, encoded, found))

    def _counts_elsewhere(self, name: str) -> bool:
        """A volume counts by its version, and another task's output in its folder's OUTPUTS dependency."""
        volumes, unread = self._state.part.task.volumes, self._state.unread
        return name in volumes or unread.is_output(name) or bool(unread.unordered_writer(name))

    def _enter(self, folder: str) -> list[str]:
        try:
            names = os.listdir(folder)
        except OSError:
            return []
        if "pyvenv.cfg" in names or "conda-meta" in names:
            return [f"{folder}/pyvenv.cfg", *self._add_environment(folder)]
        if "__pycache__" in names:
            _drop_stale_bytecode(folder)
        if self._state.unread.shares_folder and (inside := f"{folder}/").startswith(f"{self._root}/"):
            name = inside[len(self._root) + 1 : -1]
            self._outputs[name] = self._state.unordered_outputs(name)
        self._events.append((events.LIST, os.fsencode(folder), [os.fsencode(name) for name in names]))
        return [f"{folder}/{name}" for name in names if name not in NEVER_READ]

    def _add_environment(self, prefix: str) -> list[str]:
        sites = glob.glob(f"{glob.escape(prefix)}/lib/python3*/site-packages")
        return [source for site in sites for source in self._add_site(site)]

    def _add_site(self, site: str) -> list[str]:
        """Returns the folders of its editable packages."""
        self._sites.add(site)
        found = self._state.machine.packages(site)
        # Most editable packages put their source on sys.path by a .pth file. The rest bring a finder.
        lines = (line for name in found.names if name.endswith(".pth") for line in found.lines(name))
        sources = [
            os.path.normpath(os.path.join(site, line)) for line in lines if line.startswith(("/", "."))
        ]
        if any("editable" in name and name.endswith(".py") for name in found.names):
            folders = (folder for folders in found.installed.values() for folder in folders)
            sources += filter(None, map(found.editable_source, folders))
        return sources

    def _add_pythons(self, named: Iterator[str]) -> None:
        state = self._state
        environment = state.context.environment | state.given
        programs = [state.machine.which(name, state.search_path) or "" for name in self._programs]
        named = (os.path.join(self._root, os.path.expanduser(path)) for path in named)
        prefixes = {path.rpartition("/bin/")[0] for path in (*named, *programs)} - {""}
        folders = [source for prefix in prefixes for source in self._add_environment(prefix)]
        folders += [os.path.join(self._root, path) for path in environment.get("PYTHONPATH", "").split(":")]
        # A shim such as pyenv's must be run to learn its search path.
        ask = functools.partial(_sys_path, folder=self._root, environment=environment)
        for python in {program for program in programs if re.search(r"/python[\d.]*$", program)}:
            for folder in state.machine.search_path_of(python, ask):
                folders += self._add_site(folder) if folder.endswith(packages.SITE_NAMES) else []
        for folder in folders:
            if not folder.endswith(packages.SITE_NAMES):
                self._walk(os.path.normpath(folder))


def _device_of(path: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(path).st_dev
    return 0


def _sys_path(python: str, folder: str, environment: dict[str, str]) -> list[str]:
    try:
        asked = subprocess.run(
            [python, "-c", _ASK_PYTHON],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
        return [str(path) for path in json.loads(asked.stdout.splitlines()[-1])]
    except (OSError, ValueError, IndexError, TypeError, subprocess.TimeoutExpired):
        return []


def _drop_stale_bytecode(folder: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(f"{folder}/__pycache__"):
            source_of(os.fsencode(f"{folder}/__pycache__/{name}"))
