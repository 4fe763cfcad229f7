"""Runs as `sitecustomize` in each Python of a task, and reports what no system call shows.

That is which variables it reads, and which modules it looks for in the folders that it lists. The file is
copied as it is, so it imports nothing of trimtab and must run on any Python 3.
"""

import _frozen_importlib_external as importer
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# As in events.py.
REPORTS, FOR_IMPORTS, UNWATCHED = "/dev/null/trimtab/", "/././", 0x7472696D
# These modules only pass the environment to a child, read its proxy settings, or save and restore it. The
# same is assumed of a library's function that uses one of SPAWNING_NAMES.
FORWARDING_MODULES = ("subprocess", "urllib.request", "accelerate.utils.environment")
SPAWNING_NAMES = frozenset(("subprocess", "Popen", "fork_exec", "execve", "posix_spawn"))
HELPERS = ("os", "collections.abc", "_collections_abc")
METADATA = ("importlib.metadata", "importlib_metadata")
HERE = os.path.dirname(__file__)

reported: "set[tuple[str, str]]" = set()
access, listdir, stat = os.access, os.listdir, os.stat


def report(kind: str, subject: str) -> None:
    if (kind, subject) not in reported:
        reported.add((kind, subject))
        try:  # noqa: SIM105
            access(REPORTS + kind + "/" + subject, os.F_OK)
        except ValueError:
            pass  # It holds a NUL, so nothing has that name.


def only_forwards(frame: "Any") -> bool:
    code, module = frame.f_code, frame.f_globals.get("__name__")
    if module == "tqdm.utils":
        # torch imports it, and it looks for its own settings, which are always in the key.
        return str(frame.f_locals.get("prefix")).startswith("TQDM_")
    is_library = "/lib/python3" in code.co_filename or code.co_filename.startswith("<frozen")
    return is_library and (module in FORWARDING_MODULES or not SPAWNING_NAMES.isdisjoint(code.co_names))


def watch_environment() -> None:
    environ: Any = type(os.environ)
    getitem, iterate, represent = environ.__getitem__, environ.__iter__, environ.__repr__
    # The instructions that last took the whole environment, each by its frame and its place there.
    taking_all: set[tuple[int, object, int]] = set()

    def watched_getitem(self: "Any", name: "Any") -> "Any":
        # A copy, clear() or a loop over items() gets each name here. watched_iterate has already handled it.
        caller = sys._getframe(1)
        is_part = (
            caller.f_code.co_name in ("__iter__", "popitem")
            or (id(caller), caller.f_code, caller.f_lasti) in taking_all
        )
        if name and isinstance(name, (str, bytes)) and not is_part:
            report("variable", os.fsdecode(name))
        return getitem(self, name)

    def watched_iterate(self: "Any") -> "Any":
        frame: Any = sys._getframe(1)
        taking_all.clear()
        while True:
            taking_all.add((id(frame), frame.f_code, frame.f_lasti))
            if only_forwards(frame):
                return iterate(self)
            if not frame.f_back or frame.f_globals.get("__name__") not in HELPERS:
                report("variable", "")
                return iterate(self)
            frame = frame.f_back

    def watched_represent(self: "Any") -> "Any":
        report("variable", "")
        return represent(self)

    environ.__getitem__ = watched_getitem
    environ.__iter__ = watched_iterate
    environ.__repr__ = watched_represent


def absolute(folder: "Any") -> str:
    return os.path.join(os.getcwd(), folder) if not folder.startswith("/") else str(folder)


def list_for_imports(folder: str) -> "list[str]":
    return listdir((folder or ".") + FOR_IMPORTS)


def stat_for_imports(path: str) -> "os.stat_result":
    """Hides an import's many stat calls in libraries from the tracer, which sees the module opened."""
    if isinstance(path, str) and "/lib/python3" in path and path.startswith("/"):
        return stat(path, dir_fd=UNWATCHED)
    return stat(path)


def watch_imports() -> None:
    module: Any = importer
    find_spec = module.FileFinder.find_spec

    def watched(self: "Any", name: str, target: "Any" = None) -> "Any":
        spec = find_spec(self, name, target)
        if "." not in name:
            report("search", absolute(self.path))
            report("module", name)
        elif "/lib/python3" not in self.path or "__init__.py" not in self._path_cache:
            report("submodule", absolute(self.path) + "/" + name.rpartition(".")[2])
        if name in METADATA and spec and spec.loader:
            watch_once_loaded(spec.loader)
        return spec

    module.FileFinder.find_spec = watched
    system = type(sys)(module._os.__name__)
    vars(system).update(vars(module._os), listdir=list_for_imports, stat=stat_for_imports)
    module._os = system
    # What was imported before this hook could be shadowed too.
    for folder in sys.path:
        report("search", absolute(folder))
    for name, loaded in list(sys.modules.items()):
        if "." not in name and getattr(getattr(loaded, "__spec__", None), "has_location", False):
            report("module", name)
        if name in METADATA:
            watch_metadata(loaded)


def watch_once_loaded(loader: "Any") -> None:
    def exec_module(module: "Any") -> None:
        del loader.exec_module
        loader.exec_module(module)
        watch_metadata(module)

    loader.exec_module = exec_module


def watch_metadata(module: "Any") -> None:
    """importlib.metadata lists each folder on sys.path, but only the names of distributions matter."""
    path = getattr(module, "FastPath", None)
    if path is None:
        return
    children, search = path.children, path.search

    def watched_children(self: "Any") -> "Any":
        return list_for_imports(str(self.root)) if os.path.isdir(self.root or ".") else children(self)

    def watched_search(self: "Any", wanted: "Any") -> "Any":
        report("distribution", absolute(str(self.root)) + "/" + (wanted.normalized or ""))
        return search(self, wanted)

    path.children, path.search = watched_children, watched_search


def restart_interrupted_calls() -> None:
    """A signal would fail a call that waits for the tracer, and `os.path.exists` would then say no.

    So the signals that come again and again get SA_RESTART. The others must still end a blocking read.
    """
    module: Any = __import__("_signal")
    install, set_timer = module.signal, module.setitimer
    frequent = {module.SIGCHLD, module.SIGPROF, module.SIGVTALRM, module.SIGWINCH}

    def signal(number: int, handler: "Any") -> "Any":
        before = install(number, handler)
        if number in frequent or (number == module.SIGALRM and module.getitimer(module.ITIMER_REAL)[1]):
            module.siginterrupt(number, False)
        return before

    def setitimer(which: int, seconds: float, interval: float = 0.0) -> "Any":
        if which == module.ITIMER_REAL and (interval or module.getitimer(which)[1]):
            module.siginterrupt(module.SIGALRM, not (interval and seconds))
        return set_timer(which, seconds, interval)

    module.signal, module.setitimer = signal, setitimer
    if "signal" in sys.modules:
        vars(sys.modules["signal"])["setitimer"] = setitimer


def import_from_copy(mirror: str, top: str) -> None:
    """In a run's own work folder, makes editable installs lead to the code as it was at launch."""

    def redirect(path: "Any") -> "Any":
        if not isinstance(path, str) or not path.startswith("/") or "/lib/python3" in path:
            return path
        real = os.path.realpath(path)
        is_copied = (real + "/").startswith(top + "/") and not real.startswith(mirror)
        return mirror + real if is_copied and os.path.realpath(mirror + real).startswith(mirror) else path

    sys.path[:] = map(redirect, sys.path)
    # The finders of setuptools and of `editables` have tables that give each package's place.
    holders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    for holder in [*holders, *sys.meta_path]:
        for name in ("MAPPING", "NAMESPACES", "_redirections"):
            table: Any = getattr(holder, name, None)
            for package, place in table.items() if isinstance(table, dict) else ():
                table[package] = list(map(redirect, place)) if isinstance(place, list) else redirect(place)


def load_users_sitecustomize() -> None:
    """Imports the user's own sitecustomize, if there is one, in place of this module."""
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        # The hook's functions need its globals for as long as Python runs.
        sys.modules["_trimtab_hook"] = own
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    report("hooked", "")
    if "TRIMTAB_MIRROR" in os.environ:
        import_from_copy(os.environ["TRIMTAB_MIRROR"], os.environ["TRIMTAB_COPIED"])
    watch_environment()
    watch_imports()
    restart_interrupted_calls()
    load_users_sitecustomize()
