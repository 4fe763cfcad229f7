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
REPORTS, FOR_IMPORTS = "/dev/null/trimtab/", "/././"
# These modules pass the environment on, or pick from it only how to reach the network. So does a library's
# function that uses one of these names.
PASSING = ("subprocess", "urllib.request")
STARTING = frozenset(("subprocess", "Popen", "fork_exec", "execve", "posix_spawn"))
HELPERS = ("os", "collections.abc", "_collections_abc", __name__)
METADATA = ("importlib.metadata", "importlib_metadata")
HERE = os.path.dirname(__file__)

reported: "set[tuple[str, str]]" = set()
# The frame and the instruction that last took the whole environment.
taking_all = [(0, 0)]
access, listdir = os.access, os.listdir


def report(kind: str, subject: str) -> None:
    if (kind, subject) not in reported:
        reported.add((kind, subject))
        try:  # noqa: SIM105
            access(REPORTS + kind + "/" + subject, os.F_OK)
        except ValueError:
            pass  # It holds a NUL, so nothing has that name.


def report_variable(name: "Any") -> None:
    if name and isinstance(name, (str, bytes)):
        report("variable", os.fsdecode(name))


def passes_on(frame: "Any") -> bool:
    code = frame.f_code
    is_librarys = "/lib/python3" in code.co_filename or code.co_filename.startswith("<frozen")
    return is_librarys and (
        frame.f_globals.get("__name__") in PASSING or not STARTING.isdisjoint(code.co_names)
    )


def report_all_variables() -> None:
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in HELPERS and not passes_on(frame):
        frame = frame.f_back
    taking_all[0] = (id(frame), frame.f_lasti)
    if not passes_on(frame):
        report("variable", "")


class Copy(dict):  # type: ignore[type-arg]
    """What `os.environ.copy()` gives. Most copies go to a subprocess, which reports its own reads."""

    def __reduce__(self) -> "Any":
        return dict, (dict(self.items()),)

    def copy(self) -> "Copy":
        return Copy(dict.items(self))


def watch_one(cls: "Any", method: str) -> None:
    original = getattr(cls, method)

    def watched(self: "Any", name: "Any", *rest: "Any") -> "Any":
        report_variable(name)
        return original(self, name, *rest)

    setattr(cls, method, watched)


def watch_all(cls: "Any", method: str) -> None:
    original = getattr(cls, method)

    def watched(self: "Any") -> "Any":
        report_all_variables()
        return original(self)

    setattr(cls, method, watched)


def watch_environment() -> None:
    environ: Any = type(os.environ)
    get = environ.__getitem__

    def copy(self: "Any") -> Copy:
        return Copy((self.decodekey(name), self.decodevalue(value)) for name, value in self._data.items())

    def getitem(self: "Any", name: "Any") -> "Any":
        # A loop over items() comes here for each name, as `{**os.environ}` does, and was judged as a whole.
        caller = sys._getframe(1)
        if caller.f_code.co_name != "__iter__" and taking_all[0] != (id(caller), caller.f_lasti):
            report_variable(name)
        return get(self, name)

    environ.copy, environ.__getitem__ = copy, getitem
    for method in ("__getitem__", "__contains__", "get", "pop", "setdefault"):
        watch_one(Copy, method)
    for method in ("__iter__", "__repr__", "items", "keys", "values"):
        watch_all(Copy, method)
    for method in ("__iter__", "__repr__"):
        watch_all(environ, method)


def absolute(folder: "Any") -> str:
    return os.path.join(os.getcwd(), folder) if not folder.startswith("/") else str(folder)


def list_for_imports(folder: str) -> "list[str]":
    return listdir((folder or ".") + FOR_IMPORTS)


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
    vars(system).update(vars(module._os), listdir=list_for_imports)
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
    """It lists each folder on sys.path, and looks only at the names of distributions."""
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


def load_the_real_one() -> None:
    """The import that is under way gives whatever `sys.modules` then holds."""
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
    watch_environment()
    watch_imports()
    load_the_real_one()
