"""Turns a trace into the facts that an execution depended on, or into the reason that it is not cached."""

import heapq
import os
import stat
from collections.abc import Collection, Iterator

from trimtab.workflow.runner.cache import environment, facts, libraries, secrecy, side_files
from trimtab.workflow.runner.cache.facts import MISSING, Fact
from trimtab.workflow.runner.cache.key import Key, listed
from trimtab.workflow.runner.cache.machine import SHELL_TOOLS
from trimtab.workflow.runner.cache.ordering import advice_on_order
from trimtab.workflow.runner.cache.record import EITHER
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.events import Status
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.spec import paths

_OPENED = events.READ | events.RUN
_LOOKED = _OPENED | events.STAT | events.ACCESS | events.RESOLVE
# A file up to this size is always hashed.
_SMALL = 2**20
# From this many files that it read in one folder, the folder is judged once for all of them.
_DATA_SET = 8
# The bits of a mode that give a file's type, and its exec bit.
_NOT_DATA = 0o170100
# Also that of a run which the task starts.
_STATE = f"/{paths.STATE_FOLDER}/"
# Stands for the content of a file that changed after the task read it. No file has this value.
_UNKNOWN = "unknown"


class Usage:
    def __init__(self, trace: Trace, state: State, key: Key, own: Collection[str], *, exact: bool) -> None:
        """`own` holds the full paths of its outputs and checkpoint. Unless `exact`, no data is hashed."""
        self._trace, self._state, self._key, self._exact = trace, state, key, exact
        self._site, self._task = state.site, state.part.task
        self._inside = f"{self._site.root}/"
        self._own = tuple(f"{path}/" for path in own)
        self._internal = tuple(f"{path}/" for path in self._site.internal)
        home, cache = (self._site.environment.get(name) for name in ("HOME", "XDG_CACHE_HOME"))
        self._tool_folders = (*([f"{home}/."] if home else ()), *([f"{cache}/"] if cache else ()))
        # Shells and libraries look at these whatever the task does.
        self._incidental = {self._site.environment.get(name, "").rstrip("/") for name in ("TMPDIR", "OLDPWD")}
        self.programs: dict[str, int] = {}
        self.values: dict[str, str] = {}
        # Files that changed after it read them: by something else, and by the task itself.
        self.edited: list[str] = []
        self.rewritten: list[str] = []
        # Outputs of tasks that it is not ordered after, with those tasks.
        self.unordered: dict[str, str] = {}
        self.pipes: list[str] = []

        self._add_paths()
        self._drop_implied_folders()
        self._add_listings()
        self._add_own_folders()
        for fact in libraries.used(trace, state, self.name_of, self.edited):
            self.add(fact)
        # Why reads were missed that no other fact stands for.
        self.unseen = secrecy.drop_secrets(self.values, state)
        for fact in environment.used(trace, state, self.programs):
            self.add(fact)

    def add(self, fact: Fact) -> None:
        if fact.kind == facts.STAMP and self._exact:
            fact = fact._replace(kind=facts.FILE)
        if fact.label not in self.values:
            self.values[fact.label] = self._state.value(fact)

    def obstacle(self) -> str | None:
        """Why the result may not be cached."""
        if self.unordered:
            return advice_on_order(self.unordered, self._state)
        if daemons := sorted([*self._trace.told[events.DAEMON], *self.pipes]):
            return f"it used {listed(daemons)}, and what the program behind that reads cannot be observed"
        if self.unseen:
            return self.unseen
        if self.edited:
            return f"{listed(sorted(set(self.edited)))} changed while it ran"
        if self.rewritten:
            return f"it read {listed(self.rewritten)} and then changed it, so another run would differ"
        return None

    def name_of(self, path: str) -> str | None:
        """How a record names the path, if the path is neither the task's own nor trimtab's."""
        below = f"{path}/"
        if below.startswith(self._own):
            return None
        if below.startswith(self._inside):
            name = path[len(self._inside) :]
            return None if _STATE in f"/{name}/" else name
        return None if below.startswith(self._internal) or _STATE in below else path

    def _add_paths(self) -> None:
        trace, declared, writer_of = self._trace, self._key.declared, self._state.unread.unordered_writer
        done = self._add_data_sets() if self._exact and len(trace.uses) > _DATA_SET else ()
        for path, how in trace.uses.items():
            if not how & _LOOKED or path in done:
                continue
            first = trace.first[path]
            if (name := self.name_of(path)) is None:
                if path.startswith(f"{self._site.scratch}/upstream-"):
                    self.add(Fact(facts.UPSTREAM))
            elif name.startswith("/"):
                self._add_outside(path, how, first)
            elif (how & _OPENED or not first) and not how & events.CHANGES and (found := writer_of(name)):
                self.unordered[found[0]] = found[1]
            elif name in declared and first and stat.S_ISREG(first[0]) and not how & events.RESOLVE:
                self._note_script(path, how, first)
            elif name and not self._state.unread.is_output(name):
                self._add_path(path, name, how, first)

    def _add_data_sets(self) -> set[str]:
        """A short way for folders in which it read many plain files. Returns the paths that it has added."""
        trace, state, done = self._trace, self._state, set[str]()
        folders: dict[str, list[str]] = {}
        for path, how in trace.uses.items():
            if how & ~(events.STAT | events.ACCESS) == events.READ:
                folders.setdefault(path[: path.rfind("/")], []).append(path)
        for folder, files in folders.items():
            if len(files) < _DATA_SET or not self._is_plain(folder):
                continue
            cut = len(self._inside) if folder.startswith(self._inside) else 0
            names = {path[cut:] for path in files} - self._key.declared
            for name in sorted(names - state.unread.outputs_among(names)):
                first = trace.first[path := self._inside + name if cut else name]
                if not first or first[0] & _NOT_DATA != stat.S_IFREG or name.endswith(environment.SCRIPTS):
                    continue
                try:
                    now = os.stat(path)
                    if first == (now.st_mode, now.st_size, now.st_mtime_ns, now.st_ctime_ns, now.st_ino):
                        self.values[f"{facts.FILE} {name}"] = trace.hashed.get(path) or state.of_status(
                            facts.FILE, name, now
                        )
                        done.add(path)
                except OSError:
                    continue
        return done

    def _is_plain(self, folder: str) -> bool:
        """Whether nothing about the folder itself changes how its files count."""
        name, unread = self.name_of(folder), self._state.unread
        if not name or "__pycache__" in name or any(own.startswith(f"{folder}/") for own in self._own):
            return False
        if name.startswith("/"):
            return not self._site.machine.is_platform(folder) and folder not in self._state.search_path
        return not unread.is_output(name) and not unread.unordered_writer(name)

    def _add_outside(self, path: str, how: int, first: Status | None) -> None:
        machine, (folder, _, base) = self._site.machine, path.rpartition("/")
        if self._inside.startswith(f"{path.rstrip('/')}/") or (machine.is_pod and machine.is_platform(path)):
            return
        is_program = folder in self._state.search_path and not how & events.CHANGES
        if is_program and (not first or machine.which(base, self._state.search_path) == path):
            self._note_script(path, how, first)
            if first and _differs(first, _status(path), how):
                self.edited.append(path)
            self.add(Fact(facts.PROGRAM, base))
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
            self.pipes += [name] if stat.S_ISFIFO(first[0]) and how & events.READ else []
        elif now and not _differs(first, now, how):
            kind = self._kind(name, how, now)
            self.values[f"{kind} {name}"] = self._read(kind, name, now)
            self._note_script(path, how, first)
            if how & events.RESOLVE:
                self._add_link(path, name)
        elif not how & events.CHANGES and how & (_OPENED | events.STAT):
            self.edited.append(name)
            self.values[f"{facts.FILE} {name}"] = _UNKNOWN
        elif path.endswith("/.git/index"):
            return  # Commands that only read, such as `git status`, refresh it.
        elif how & _OPENED and (first[1] or (now and now.st_size)):
            self.rewritten.append(name)
        elif now:
            self.add(Fact(facts.EXISTS, name))

    def _read(self, kind: str, name: str, now: os.stat_result) -> str:
        try:
            return self._state.of_status(kind, name, now)
        except OSError:
            return self._state.value(Fact(kind, name))

    def _kind(self, name: str, how: int, now: os.stat_result) -> str:
        if not how & _OPENED and (how & events.CHANGES or not how & events.STAT):
            return facts.EXISTS
        # A file that was only looked at counts too, since make decides by its time whether to read it.
        if not how & _OPENED and now.st_size > _SMALL and name.startswith("/"):
            return facts.STAMP
        if self._exact or facts.is_code(name):
            return facts.FILE
        if name.startswith("/") or paths.holder(name, self._task.volumes):
            return facts.STAMP
        return facts.FILE if now.st_size <= _SMALL or self._state.is_hashed(name, now) else facts.STAMP

    def _add_missing(self, name: str, how: int, now: os.stat_result | None) -> None:
        if not how & events.CHANGES and now:
            # It may have waited for the path to appear, so nothing says which of the two it went by.
            self.edited.append(name)
            self.add(Fact(facts.EXISTS, name))
        elif not how & events.CHANGES:
            self.values[f"{facts.EXISTS} {name}"] = (
                MISSING if _is_absent(self._state.full(name)) else "unreadable"
            )
        elif now and stat.S_ISREG(now.st_mode):
            # It made the file that it had looked for, and the next run may find that one instead.
            kind = self._kind(name, events.READ, now)
            self.values[f"{kind} {name}"] = MISSING + EITHER + self._read(kind, name, now)

    def _add_folder(self, path: str, name: str, how: int) -> None:
        if how & events.MOVE_IN and how & events.READ:
            self.rewritten.append(name)
        elif not how & events.CHANGES and path not in self._incidental:
            self.values[f"{facts.EXISTS} {name}"] = "folder"
            if how & (events.RESOLVE | events.READ):
                self._add_link(path, name)

    def _add_link(self, path: str, name: str) -> None:
        # The links inside an installation differ from one copy of it to the next.
        is_installed = "/bin/python" in path or path.endswith("/lib64")
        if not is_installed and os.path.realpath(path) != path:
            self.add(Fact(facts.LINK, name))

    def _add_listings(self) -> None:
        trace, made = self._trace, dict[str, set[str]]()
        for path in (
            (path for path, how in trace.uses.items() if how & events.CHANGES) if trace.listings else ()
        ):
            folder, _, base = path.rpartition("/")
            made.setdefault(folder, set()).update([base] if trace.first[path] is None else [])
        for path, names in trace.listings.items():
            name = self.name_of(path)
            if name is None or "__pycache__" in name or trace.uses.get(path, 0) & events.CHANGES:
                continue
            is_tools = path in made and path.startswith(self._tool_folders)
            if name.startswith("/") and (is_tools or self._site.machine.is_platform(path)):
                continue
            if found := None if name.startswith("/") else self._state.unread.unordered_writer(name):
                self.unordered[found[0]] = found[1]
            elif not self._state.unread.is_output(name):
                own = made.get(path, set())
                listing = self._state.listing(name, set(names) - own)
                self.values[Fact.about(facts.LIST, name, own).label] = listing

    def _add_own_folders(self) -> None:
        """The next run may find a folder that this one made, and use it as it is then."""
        trace = self._trace
        for path in (*trace.own_listings, *trace.reusable):
            name, now = self.name_of(path), _status(path)
            if (
                not name
                or not now
                or (path.startswith(self._tool_folders) and name.startswith("/"))
                or "__pycache__" in name
            ):
                continue
            if stat.S_ISREG(now.st_mode):
                self._add_missing(name, events.REPLACE, now)
            elif path in trace.own_listings:
                fact = Fact(facts.LIST, name)
                self.values[fact.label] = MISSING + EITHER + self._state.value(fact)

    def side_files(self) -> list[str]:
        """The files that it left in the folder, outside its outputs."""
        written = (
            path
            for path, how in self._trace.uses.items()
            if how & events.CHANGES and path.startswith(self._inside)
        )
        names = [name for path in written if (name := self.name_of(path)) and "__pycache__" not in name]
        nearest = heapq.nsmallest(side_files.MOST, names, key=lambda name: name.count("/"))
        return [name for name in nearest if os.path.isfile(self._inside + name)]

    def opened(self) -> Iterator[str]:
        inside, uses = self._inside, self._trace.uses.items()
        return (path[len(inside) :] for path, how in uses if how & _OPENED and path.startswith(inside))

    def _note_script(self, path: str, how: int, first: Status | None) -> None:
        if first and how & _OPENED and (first[0] & stat.S_IXUSR or path.endswith(environment.SCRIPTS)):
            is_systems = not path.startswith(self._inside) and self._site.machine.is_platform(path)
            self.programs |= {} if is_systems else {path: how}

    def _drop_implied_folders(self) -> None:
        """The use of a file implies its folders, whose own names may differ in another checkout."""
        trace, implied = self._trace, set[str]()
        there = [path for path, first in trace.first.items() if first or trace.uses[path] & events.CHANGES]
        for folder in {path[: path.rfind("/")] for path in (*there, *trace.told[events.LIBRARY])}:
            implied.update(paths.with_parents(folder))
        for folder in implied | trace.ensured:
            label = f"{facts.EXISTS} {folder.removeprefix(self._inside)}"
            if self.values.get(label) == "folder" or folder in trace.ensured:
                self.values.pop(label, None)


def _is_absent(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _differs(first: Status, now: os.stat_result | None, how: int) -> bool:
    if now is None or (now.st_size, now.st_mtime_ns, now.st_ino) != (first[1], first[2], first[4]):
        return True
    return now.st_ctime_ns != first[3] and not how & events.CHANGE_MODE
