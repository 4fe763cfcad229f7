"""Turns the trace of an execution into its dependencies."""

import os
import stat
from collections.abc import Collection, Mapping

from trimtab.workflow.runner.cache import data_sets, dependencies, environment, libraries, variables
from trimtab.workflow.runner.cache.dependencies import MISSING, Dependency
from trimtab.workflow.runner.cache.machine import SHELL_TOOLS
from trimtab.workflow.runner.cache.record import EITHER
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.events import OPENED, Status
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.spec import paths

# A file up to this size is always hashed.
_SMALL = 2**20
# Stands for the content of a file that changed after the task read it. No file has this value.
_UNKNOWN = "unknown"
# A shorter secret could match a path by chance.
_SHORTEST_SECRET = 8


def add_dependencies(
    usage: Usage, trace: Trace, declared: set[str], unlisted: Mapping[str, Collection[str]] | None = None
) -> None:
    """The key already covers the files in `declared`. `unlisted` has, by folder, names to leave out."""
    _PathUsage(usage, trace).add(declared, unlisted or {})
    for dep in libraries.used(usage, trace):
        usage.add(dep)
    usage.daemons += trace.reported[events.DAEMON]
    usage.unseen = _drop_secrets(usage.values, usage.state)
    for dep in environment.used(trace, usage.state, usage.programs):
        usage.add(dep)


class _PathUsage:
    def __init__(self, usage: Usage, trace: Trace) -> None:
        self._usage, self._trace, self._state, self._context = usage, trace, usage.state, usage.state.context
        self._inside = self._state.full("")
        home, cache = (self._context.environment.get(name) for name in ("HOME", "XDG_CACHE_HOME"))
        self._tool_folders = (*([f"{home}/."] if home else ()), *([f"{cache}/"] if cache else ()))
        # Shells and libraries look at these whatever the task does.
        self._incidental = {
            self._context.environment.get(name, "").rstrip("/") for name in ("TMPDIR", "OLDPWD")
        }

    def add(self, declared: set[str], unlisted: Mapping[str, Collection[str]]) -> None:
        rest = data_sets.add_dependencies(self._usage, self._trace, declared)
        self._add_paths(rest, declared)
        self._drop_implied_folders(rest)
        self._add_listings(rest, unlisted)
        self._add_own_folders()

    def _add_paths(self, uses: Mapping[str, int], declared: set[str]) -> None:
        trace, writer_of = self._trace, self._state.unread.unordered_writer
        for path, how in uses.items():
            if not how & (events.LOOKS | events.RUN):
                continue
            first = trace.first[path]
            if (name := self._usage.name_of(path)) is None:
                if path.startswith(f"{self._context.scratch}/upstream-"):
                    self._usage.add(Dependency(dependencies.UPSTREAM))
            elif name.startswith("/"):
                self._add_outside(path, how, first)
            elif (how & OPENED or not first) and not how & events.CHANGES and (found := writer_of(name)):
                self._usage.unordered[found[0]] = found[1]
            elif name in declared and first and stat.S_ISREG(first[0]) and not how & events.RESOLVE:
                self._note_script(path, how, first)
            elif name and not self._state.unread.is_output(name):
                self._add_path(path, name, how, first)

    def _add_outside(self, path: str, how: int, first: Status | None) -> None:
        machine, (folder, _, base) = self._context.machine, path.rpartition("/")
        if self._inside.startswith(f"{path.rstrip('/')}/") or machine.is_in_image(path):
            return
        is_program = folder in self._state.search_path and not how & events.CHANGES
        if is_program and (not first or machine.which(base, self._state.search_path) == path):
            self._note_script(path, how, first)
            if first and self._differs(first, _status(path), how):
                self._usage.edited.append(path)
            self._usage.add(Dependency(dependencies.PROGRAM, base))
        elif not machine.is_platform(path):
            if not (how & events.CHANGES and path.startswith(self._tool_folders)):
                self._add_path(path, path, how, first)
        elif first and ((how & events.RUN and base not in SHELL_TOOLS) or base.startswith("libpython")):
            self._add_path(path, path, how, first)

    def _add_path(self, path: str, name: str, how: int, first: Status | None) -> None:
        if "__pycache__" in name and not how & events.RUN:
            return
        now = _status(path)
        if first is None:
            # Tasks that run at once race to make the same folder, such as one for their logs.
            if path not in self._trace.ensured:
                self._add_missing(name, how, now)
        elif stat.S_ISDIR(first[0]):
            self._add_folder(path, name, how)
        elif not stat.S_ISREG(first[0]):
            self._usage.daemons += [name] if stat.S_ISFIFO(first[0]) and how & events.READ else []
        elif now and not self._differs(first, now, how):
            kind = self._kind(name, how, now)
            self._usage.values[f"{kind} {name}"] = self._read(kind, name, now)
            self._note_script(path, how, first)
            if how & events.RESOLVE:
                self._add_link(path, name)
        elif not how & events.CHANGES and how & (OPENED | events.STAT):
            self._usage.edited.append(name)
            self._usage.values[f"{dependencies.FILE} {name}"] = _UNKNOWN
        elif path.endswith("/.git/index"):
            return  # Commands that only read, such as `git status`, refresh it.
        elif how & OPENED and (first[1] or (now and now.st_size)):
            self._usage.rewritten.append(name)
        elif now:
            self._usage.add(Dependency(dependencies.EXISTS, name))

    def _differs(self, first: Status, now: os.stat_result | None, how: int) -> bool:
        if now is None or (now.st_size, now.st_mtime_ns, now.st_ino) != (first[1], first[2], first[4]):
            return True
        if now.st_ctime_ns == first[3] or how & events.CHANGE_MODE:
            return False
        return not self._state.only_relinked(first[3], now)

    def _read(self, kind: str, name: str, now: os.stat_result) -> str:
        try:
            return self._state.of_status(kind, name, now)
        except OSError:
            return self._state.value(Dependency(kind, name))

    def _kind(self, name: str, how: int, now: os.stat_result) -> str:
        if not how & OPENED and (how & events.CHANGES or not how & events.STAT):
            return dependencies.EXISTS
        # A file that was only looked at counts too, since make decides by its time whether to read it.
        if not how & OPENED and now.st_size > _SMALL and name.startswith("/"):
            return dependencies.STAMP
        if self._usage.exact or dependencies.is_code(name):
            return dependencies.FILE
        if name.startswith("/") or paths.holder(name, self._state.part.task.volumes):
            return dependencies.STAMP
        is_cheap = now.st_size <= _SMALL or self._state.known_digest(name, now)
        return dependencies.FILE if is_cheap else dependencies.STAMP

    def _add_missing(self, name: str, how: int, now: os.stat_result | None) -> None:
        if not how & events.CHANGES and now:
            # The path appeared while the task ran, so the task may have seen it either missing or present.
            self._usage.edited.append(name)
            self._usage.add(Dependency(dependencies.EXISTS, name))
        elif not how & events.CHANGES:
            self._usage.values[f"{dependencies.EXISTS} {name}"] = _why_not_found(self._state.full(name))
        elif now and stat.S_ISREG(now.st_mode):
            # The task made a file that it had looked for, so the next run may find it missing or present.
            kind = self._kind(name, events.READ, now)
            self._usage.values[f"{kind} {name}"] = MISSING + EITHER + self._read(kind, name, now)

    def _add_folder(self, path: str, name: str, how: int) -> None:
        if how & events.MOVE_IN and how & events.READ:
            self._usage.rewritten.append(name)
        elif not how & events.CHANGES and path not in self._incidental:
            self._usage.values[f"{dependencies.EXISTS} {name}"] = "folder"
            if how & (events.RESOLVE | events.READ):
                self._add_link(path, name)

    def _add_link(self, path: str, name: str) -> None:
        # The links inside an installation differ from one copy of it to the next.
        is_installed = "/bin/python" in path or path.endswith("/lib64")
        if not is_installed and os.path.realpath(path) != path:
            self._usage.add(Dependency(dependencies.LINK, name))

    def _add_listings(self, uses: Mapping[str, int], unlisted: Mapping[str, Collection[str]]) -> None:
        trace, made = self._trace, dict[str, set[str]]()
        for path in (path for path, how in uses.items() if how & events.CHANGES):
            folder, _, base = path.rpartition("/")
            made.setdefault(folder, set()).update([base] if trace.first[path] is None else [])
        for path, names in trace.listings.items():
            name = self._usage.name_of(path)
            if name is None or "__pycache__" in name or trace.uses.get(path, 0) & events.CHANGES:
                continue
            is_tool_cache = path in made and path.startswith(self._tool_folders)
            if name.startswith("/") and (is_tool_cache or self._context.machine.is_platform(path)):
                continue
            if found := None if name.startswith("/") else self._state.unread.unordered_writer(name):
                self._usage.unordered[found[0]] = found[1]
            elif not self._state.unread.is_output(name):
                own = made.get(path, set()).union(unlisted.get(name, ()))
                listing = self._state.listing(name, set(names) - own)
                self._usage.values[Dependency.about(dependencies.LIST, name, own).label] = listing

    def _add_own_folders(self) -> None:
        """A folder that the task made may still exist on the next run, which would read it as it is."""
        trace = self._trace
        for path in (*trace.own_listings, *trace.reusable):
            name, now = self._usage.name_of(path), _status(path)
            is_tool_cache = path.startswith(self._tool_folders) and name == path
            if not name or not now or is_tool_cache or "__pycache__" in name:
                continue
            if stat.S_ISREG(now.st_mode):
                self._add_missing(name, events.REPLACE, now)
            elif path in trace.own_listings:
                dep = Dependency(dependencies.LIST, name)
                self._usage.values[dep.label] = MISSING + EITHER + self._state.value(dep)

    def _note_script(self, path: str, how: int, first: Status | None) -> None:
        if first and how & OPENED and (first[0] & stat.S_IXUSR or path.endswith(environment.SCRIPTS)):
            is_system = not path.startswith(self._inside) and self._context.machine.is_platform(path)
            self._usage.programs |= {} if is_system else {path: how}

    def _drop_implied_folders(self, uses: Mapping[str, int]) -> None:
        """The use of a file implies its folders, whose own names may differ in another checkout."""
        trace, implied = self._trace, set[str]()
        there = [path for path, how in uses.items() if trace.first[path] or how & events.CHANGES]
        for folder in {path[: path.rfind("/")] for path in (*there, *trace.reported[events.LIBRARY])}:
            while folder and folder not in implied:
                implied.add(folder)
                folder = folder.rpartition("/")[0]
        for folder in implied | trace.ensured:
            label = f"{dependencies.EXISTS} {folder.removeprefix(self._inside)}"
            if self._usage.values.get(label) == "folder" or folder in trace.ensured:
                self._usage.values.pop(label, None)


def _why_not_found(path: str) -> str:
    try:
        os.stat(path)
    except OSError as error:
        return "unreadable" if isinstance(error, PermissionError) else MISSING
    return MISSING


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _drop_secrets(values: dict[str, str], state: CurrentState) -> str | None:
    """Removes paths that contain a secret, as records are plain text. Returns a reason not to cache."""
    declared = {state.context.secrets[name].strip() for name in state.part.task.secrets}
    inherited = {value for name, value in state.inherited.items() if variables.may_hold_password(name, value)}
    why = None
    for secret in declared | inherited:
        text = os.path.normpath(secret).removeprefix(state.full(""))
        for label in [label for label in values if text in label] if len(text) >= _SHORTEST_SECRET else ():
            # A secret may be the path of a key, which counts by the secret's name alone.
            if values[label] == MISSING or (secret in declared and Dependency.parse(label).subject == text):
                del values[label]
            elif secret in declared:
                del values[label]
                why = "the path of a file that it read holds one of its secrets"
    return why
