"""The dependencies that one execution depended on, and what would keep its result out of the cache."""

from collections.abc import Collection

from trimtab.workflow.runner.cache import dependencies, ordering
from trimtab.workflow.runner.cache.dependencies import Dependency
from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.spec import paths

# This also matches the state folder of a run that the task starts.
_STATE = f"/{paths.STATE_FOLDER}/"


class Usage:
    def __init__(self, state: CurrentState, own: Collection[str], *, exact: bool) -> None:
        """`own` holds the full paths of the task's outputs and checkpoint.

        Only an `exact` usage may go into the cache. Any other serves a resume, so large files are not hashed.
        """
        self.state, self.exact = state, exact
        self.own = tuple(f"{path}/" for path in own)
        self._inside = state.full("")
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
        """Why the result may not be cached."""
        if self.unordered:
            return ordering.advice(self.unordered, self.state)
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
        return None if below.startswith(self._internal) or _STATE in below else path
