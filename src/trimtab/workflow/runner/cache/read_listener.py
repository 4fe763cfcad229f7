"""Tells whoever records a run which files its tasks use."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from trimtab.workflow.runner.observe import events

if TYPE_CHECKING:
    from trimtab.workflow.runner.cache.record import UsageRecord
    from trimtab.workflow.runner.observe.trace import Trace


class ReadListener:
    """By default it ignores them. Each task calls it from its own thread. `root` is the task's folder."""

    def declared(self, paths: Collection[str]) -> None:
        """The files and folders that a task's inputs name."""

    def reused(self, root: str, reads: "UsageRecord") -> None:
        """An earlier execution stands for the task, and this is what it used."""

    def traced(self, root: str, trace: "Trace | None") -> None:
        """The task's scripts have ended, in any way. With no trace, nobody knows what they read."""

    def recorded(self, reads: "UsageRecord") -> None:
        """The task succeeded, and this is what it used."""


def opened(root: str, trace: "Trace") -> dict[str, events.Status]:
    """The files below `root` that the task read, by full path, each as it was at that time."""
    inside, found = f"{root}/", {}
    for path, how in trace.uses.items():
        if how & events.OPENED and path.startswith(inside):
            folder, is_compiled, name = path.rpartition("/__pycache__/")
            # Python opens the compiled copy, and only looks at the source.
            source = f"{folder}/{name.partition('.')[0]}.py" if is_compiled else path
            if status := trace.first.get(source):
                found[source] = status
    return found


def unopened(root: str, trace: "Trace") -> list[str]:
    """The files in `root` that the task looked at and did not read, as `ls -l` does."""
    inside = f"{root}/"
    seen = [p for p, how in trace.uses.items() if not how & events.OPENED and p.startswith(inside)]
    read = opened(root, trace) if seen else {}
    files = (p for p in seen if (status := trace.first[p]) and status[0] & 0o100000 and p not in read)
    return sorted(path[len(inside) :] for path in files)
