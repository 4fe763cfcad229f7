"""Stands in for a trace where reads cannot be observed: the task may have read anything within its reach."""

import contextlib
import glob
import json
import os
import re
import stat
import subprocess
from collections.abc import Iterator

from trimtab.workflow.runner.cache import facts, packages
from trimtab.workflow.runner.cache.facts import Fact
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.runner.inputs import NEVER_READ
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.recorder import source_of, status_of
from trimtab.workflow.runner.observe.trace import Trace

_ASK_PYTHON = "import json, sys; print(json.dumps(sys.path[1:]))"


class Reach:
    """The folder, each Python's packages with the source of editable ones, programs, and all variables."""

    def __init__(self, state: State) -> None:
        self._state, self._root = state, state.site.root
        self._sites: set[str] = set()
        self._visited: set[int] = set()
        self._events: list[events.Event] = [(events.VARIABLE, b"", None)]
        words = {word for script in state.part.task.scripts for word in re.findall(r"[\w./~+-]+", script)}
        self._programs = sorted({"python", "python3", *(word for word in words if "/" not in word)})
        self._walk(self._root)
        # Which commit is checked out, without the whole history.
        for path in ("HEAD", "refs/heads"):
            self._walk(f"{self._root}/.git/{path}")
        if not state.machine.is_pod:
            self._add_pythons(word for word in words if re.search(r"/bin/[\w.-]+$", word))

    def add_to(self, trace: Trace) -> None:
        trace.add(self._events)

    def changed_since(self, trace: Trace) -> list[str]:
        """For a reach that was taken after the task ran."""
        files = ((os.fsdecode(path), found) for how, path, found in self._events if how == events.READ)
        newer = (path for path, found in files if isinstance(found, tuple) and found[3] > trace.began)
        return [path.removeprefix(f"{self._root}/") for path in newer if not trace.wrote(path)]

    def facts(self) -> Iterator[Fact]:
        state = self._state
        for name in () if state.machine.is_pod else self._programs:
            if state.machine.which(name, state.search_path):
                yield Fact(facts.PROGRAM, name)
        for site in sorted(self._sites):
            name, installed = site.removeprefix(f"{self._root}/"), state.machine.packages(site).installed
            yield from (Fact(facts.PACKAGE, name, (distribution,)) for distribution in installed)
            yield Fact.about(facts.PACKAGES, name, installed)
        if state.part.needs:
            yield Fact(facts.UPSTREAM)

    def _walk(self, top: str) -> None:
        pending = [top]
        while pending:
            path = pending.pop()
            name = path.removeprefix(f"{self._root}/")
            if name != path and (self._is_left_out(name)):
                continue
            if not (found := status_of(encoded := os.fsencode(path))):
                continue
            if stat.S_ISREG(found[0]):
                self._events.append((events.READ, encoded, found))
            elif stat.S_ISDIR(found[0]) and found[4] not in self._visited:
                self._visited.add(found[4])
                pending += self._enter(path)

    def _is_left_out(self, name: str) -> bool:
        """Outputs that it does not wait for change while it runs, so with them it could never be cached."""
        state = self._state
        return (
            name in state.part.task.volumes
            or state.unread.is_output(name)
            or bool(state.unread.unordered_writer(name))
        )

    def _enter(self, folder: str) -> list[str]:
        try:
            names = os.listdir(folder)
        except OSError:
            return []
        if "pyvenv.cfg" in names or "conda-meta" in names:
            return [f"{folder}/pyvenv.cfg", *self._add_environment(folder)]
        if "__pycache__" in names:
            _drop_stale_bytecode(folder)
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
        environment = state.site.environment | state.given
        programs = [state.machine.which(name, state.search_path) or "" for name in self._programs]
        prefixes = [
            os.path.join(self._root, os.path.expanduser(path)).rpartition("/bin/")[0] for path in named
        ]
        prefixes += [program.rpartition("/bin/")[0] for program in programs]
        folders = [
            source for prefix in set(filter(None, prefixes)) for source in self._add_environment(prefix)
        ]
        folders += [
            os.path.join(self._root, folder) for folder in environment.get("PYTHONPATH", "").split(":")
        ]
        # A shim, as pyenv's, tells only when it is run.
        for python in {program for program in programs if re.search(r"/python[\d.]*$", program)}:
            for folder in state.machine.search_path_of(python, lambda p: _ask(p, self._root, environment)):
                folders += self._add_site(folder) if folder.endswith(packages.SITE_NAMES) else []
        for folder in folders:
            if not folder.endswith(packages.SITE_NAMES):
                self._walk(os.path.normpath(folder))


def _ask(python: str, folder: str, environment: dict[str, str]) -> list[str]:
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
