"""Lists the files that a task's inputs name, in a folder or among stored outputs."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Protocol

from trimtab.workflow.core.records import Artifact
from trimtab.workflow.spec import input_files, paths
from trimtab.workflow.spec.paths import Location
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import FOLDER, Tree, join

NEVER_READ = frozenset((paths.STATE_FOLDER, ".git", "__pycache__", ".DS_Store"))


class WriterLookup(Protocol):
    def writer_of(self, path: str) -> tuple[str, str] | None:
        """The output that is or holds the path, and the task that writes it."""

    def outputs_among(self, paths: set[str]) -> set[str]: ...

    def precedes(self, first: str, second: str) -> bool: ...


class Unread:
    """The paths that do not count as a task's inputs, wherever they lie: its outputs and its volumes."""

    def __init__(
        self,
        outputs: Collection[str],
        volumes: Collection[str],
        task: str = "",
        writers: WriterLookup | None = None,
    ) -> None:
        """`outputs` are those of all of its instances. `writers` is given where tasks share a folder."""
        self._outputs, self._roots, self._task, self._writers = outputs, {*outputs, *volumes}, task, writers

    def __call__(self, path: str) -> bool:
        return not NEVER_READ.isdisjoint(path.split("/")) or paths.holder(path, self._roots) is not None

    def is_output(self, path: str) -> bool:
        return paths.holder(path, self._outputs) is not None

    def outputs_among(self, found: set[str]) -> set[str]:
        """Picks out the outputs, the volumes and the parents of its own outputs, in one quick pass."""
        others = self._writers.outputs_among(found) if self._writers else set()
        return others | (found & self._roots) | (found & self.parents)

    def unordered_writer(self, path: str) -> tuple[str, str] | None:
        """The output that holds the path, and its task, if the task does not wait for that one."""
        found = self._writers and self._writers.writer_of(path)
        return found if self._writers and found and not self._writers.precedes(found[1], self._task) else None

    @property
    def shares_folder(self) -> bool:
        """Whether other tasks write their outputs into the same folder."""
        return self._writers is not None

    def comes_later(self, path: str) -> bool:
        found = self._writers and self._writers.writer_of(path)
        return bool(self._writers and found and self._writers.precedes(self._task, found[1]))

    @cached_property
    def parents(self) -> set[str]:
        return {parent for root in self._roots for parent in paths.with_parents(root)}


def in_folder(scanner: Scanner, location: Location, skip: Callable[[str], bool]) -> Tree:
    tree: Tree = {}
    for path in input_files.find(scanner.root, location):
        top = "" if path == "." else path
        # A file that is named without a glob counts even inside .git, as for .git/HEAD.
        if top not in tree and not (location.glob and skip(top)):
            found = scanner.scan(top, follow=True, skip=None if skip(top) else skip)
            tree |= {join(top, below): entry for below, entry in found.items()}
    return tree


def in_store(store: Store, location: Location, artifacts: Mapping[str, Artifact]) -> Tree:
    tree: Tree = {}
    for top, artifact in artifacts.items():
        stored = store.tree_of(artifact)
        exact = stored.get(location.path[len(top) + 1 :]) if location.path.startswith(f"{top}/") else None
        if exact and exact.kind == "file":
            tree[location.path] = exact
            continue
        tree |= {path: FOLDER for path in paths.with_parents(top) if paths.names(location, path)}
        tree |= {path: e for below, e in stored.items() if paths.names(location, path := join(top, below))}
    return tree
