"""How a run reports to whoever shows it, and how it is told to stop."""

from collections.abc import Collection
from typing import Literal

from trimtab.workflow.core.records import Record
from trimtab.workflow.core.run_state import TaskStates

# "interrupt" cancels, and kills the tasks if they are already stopping. "detach" stops following a cluster.
# "pause" stops a local run's tasks and then its process, until that process is continued.
StopRequest = Literal["cancel", "interrupt", "detach", "pause"]


class RunObserver:
    """Ignores every event. The methods that take an instance's name may be called from any thread."""

    def queued(self, run: str) -> None:
        """The run has its name, and waits for its folder or for gc."""

    def began(self, run: str, states: TaskStates) -> None:
        """From here on, `stop_requested` is polled. `states` stays up to date."""

    def changed(self, records: list[Record]) -> None: ...

    def tick(self, waiting: Collection[str]) -> tuple[str, bool] | None:
        """Called several times a second. It may approve or decline one of the tasks that are waiting."""

    def stop_requested(self) -> StopRequest | None: ...

    def notice(self, line: str) -> None: ...

    def progress(self, line: str) -> None:
        """Unlike a notice, this is of no interest once the run has moved on."""

    def launching(self, name: str, attempt: int, miss: str | None) -> None:
        """On this machine, a task was not in the cache, for the reason `miss`."""

    def placed(self, name: str, node: str | None) -> None:
        """On a cluster, a task has had a pod. `node` is None if the pod is already gone."""

    def command(self, name: str, script: str) -> None: ...

    def output(self, name: str, data: bytes) -> None: ...

    def transferred(self, name: str, label: str, done: int, total: int) -> None: ...
