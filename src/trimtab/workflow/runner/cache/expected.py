"""The workflow's folder as a task will find it, for a dry run and the check before a submit."""

import posixpath
from collections.abc import Iterable

from trimtab.workflow.spec import paths
from trimtab.workflow.store.tree import FOLDER, Tree, TreeEntry, join


class Layer:
    """Entries by their path in the folder. Each one's parents exist too."""

    def __init__(self, tree: Tree | None = None) -> None:
        self.entries: Tree = {"": FOLDER}
        self.children: dict[str, set[str]] = {}
        self.add("", tree or {})

    def add(self, top: str, tree: Tree) -> None:
        for below, entry in tree.items():
            self.entries[path := join(top, below)] = entry
            for step in paths.with_parents(path):
                parent, _, name = step.rpartition("/")
                self.entries.setdefault(parent, FOLDER)
                if name in (names := self.children.setdefault(parent, set())):
                    break
                names.add(name)


class ExpectedFolder:
    def __init__(self, layers: Iterable[Layer], replaced: set[str] | None) -> None:
        """The first layer that has a path wins.

        At and below the paths in `replaced`, the layers replace the disk. None means everywhere.
        """
        self._layers, self._replaced = list(layers), replaced

    def covers(self, path: str) -> bool:
        return self._replaced is None or paths.holder(path, self._replaced) is not None

    def entry(self, path: str) -> TreeEntry | None:
        return next((layer.entries[path] for layer in self._layers if path in layer.entries), None)

    def names(self, folder: str) -> set[str]:
        return {name for layer in self._layers for name in layer.children.get(folder, ())}

    def follow(self, path: str) -> str:
        """The path with the layers' links resolved. It may lead out of the folder."""
        for _ in range(40):
            steps = (step for step in reversed(list(paths.with_parents(path))) if self.covers(step))
            links = ((step, e) for step in steps if (e := self.entry(step)) and e.kind == "link")
            if not (found := next(links, None)):
                break
            target = posixpath.join(posixpath.dirname(found[0]), found[1].content)
            path = posixpath.normpath(target + path[len(found[0]) :])
        return "" if path == "." else path
