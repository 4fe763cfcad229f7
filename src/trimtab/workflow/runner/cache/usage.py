"""One execution's dependencies, and the reasons not to cache its result."""

from collections.abc import Collection

from trimtab.workflow.runner.cache import dependencies
from trimtab.workflow.runner.cache.dependencies import Dependency
from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.spec import paths

# This also matches the state folder of a run that the task starts.
_STATE = f"/{paths.STATE_FOLDER}/"


class Usage:
    def __init__(self, state: CurrentState, own: Collection[str], *, exact: bool) -> None:
        """`own` holds the full paths of the task's outputs and checkpoint.

        Only an `exact` usage may go into the cache. Others are for resuming, and skip large files.
        """
        self.state, self.exact = state, exact
        self.own = tuple(f"{path}/" for path in own)
        self._inside, self._work = state.full(""), state.context.work
        self._internal = tuple(f"{path}/" for path in state.context.internal)
        # Each dependency's value, by its label.
        self.values: dict[str, str] = {}
        # The scripts and programs that are not the system's, with how each was used.
        self.programs: dict[str, int] = {}
        # Files that changed after the task read them: by something else, and by the task itself.
        self.edited: list[str] = []
        self.rewritten: list[str] = []
        # The outputs that it read of tasks that it does not wait for, with those tasks.
        self.unordered: dict[str, str] = {}
        # The sockets and pipes through which it gave work to another program.
        self.daemons: list[str] = []
        # Why the dependencies may miss some reads.
        self.unseen: str | None = None

    def add(self, dep: Dependency) -> None:
        if dep.kind == dependencies.STAMP and self.exact:
            dep = dep._replace(kind=dependencies.FILE)
        if dep.label not in self.values:
            self.values[dep.label] = self.state.value(dep)

    def why_uncached(self) -> str | None:
        if self.unordered:
            path, writer = next(iter(self.unordered.items()))
            is_own = writer == self.state.part.task.name
            who = "another of its instances" if is_own else f"the later task {writer}"
            advice = _missing_inputs(self.unordered, self.state)
            return advice or f"it read {listed([path])}, which {who} writes"
        if daemons := sorted(self.daemons):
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
        if below.startswith(self.own):
            return None
        if below.startswith(self._inside):
            name = path[len(self._inside) :]
            return None if _STATE in f"/{name}/" else name
        if self._work and self._work.holds(path):
            return None if _STATE in self._work.original(below) else path
        return None if below.startswith(self._internal) or _STATE in below else path


def order_warning(trace: Trace, state: CurrentState) -> str | None:
    """Advice for a failed or uncached task that read another task's output without waiting for it."""
    inside = state.full("")
    read = (path for path, how in trace.uses.items() if how & events.READ and not how & events.CHANGES)
    found = (state.unread.unordered_writer(p.removeprefix(inside)) for p in read if p.startswith(inside))
    return _missing_inputs(dict(filter(None, found)), state)


def _missing_inputs(unordered: dict[str, str], state: CurrentState) -> str | None:
    task, later = state.part.task, state.unread.comes_later
    if missing := [path for path, writer in unordered.items() if writer != task.name and not later(path)]:
        declared = [file.path for file in task.inputs or ()]
        line = paths.as_yaml_list([*declared, *(path.replace("$", "$$") for path in missing)])
        has_urls = any(file.url for file in task.inputs or ())
        fix = 'Add it to "inputs"' if has_urls else f"Give it this line: inputs: {line}"
        first = missing[0]
        return f"it read {listed([first])} without waiting for {unordered[first]}, which writes it. {fix}"
    return None
