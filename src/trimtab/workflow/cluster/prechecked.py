"""Decides which of the outcomes that a run was submitted with still hold on the cluster. It does no I/O.

A cached outcome belongs to one digest of its image, and only a kubelet can say where a tag leads now. So the
first such part of each image gets a pod, and the others wait to hear which digest that pod runs.
"""

from collections import deque
from collections.abc import Mapping

from trimtab.workflow.core.records import DONE, Record, TaskOutcome
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.core.task_instances import Group
from trimtab.workflow.pod.task_spec import digest_in


class Prechecked:
    def __init__(self, records: Mapping[str, Record], groups: Mapping[str, Group]) -> None:
        self._records, self._groups = records, groups
        self._digests: dict[str, str] = {}
        # The tasks that follow one whose outcome turned out otherwise.
        self._void: set[str] = set()
        # By instance, the image that its pod will tell the digest of. By image, the parts that wait for that.
        self.probes: dict[str, str] = {}
        self._held: dict[str, list[Part]] = {}
        self.released: deque[Part] = deque()

    def record(self, part: Part) -> Record | None:
        record = self._records.get(part.name)
        return record if record and record.state in DONE and part.task.name not in self._void else None

    def holds(self, record: Record, image: str) -> bool:
        if record.state != "cached" or record.image is None:
            return True
        return record.image in (digest_in(image), self._digests.get(image))

    def hold(self, part: Part, image: str) -> bool:
        """Says whether the part now waits. If not, it needs a pod."""
        if image in self._held:
            self._held[image].append(part)
            return True
        if image not in self._digests:
            self.probes[part.name], self._held[image] = image, []
        return False

    def learn(self, instance: str, digest: str | None) -> None:
        """With no digest, the next part that waits gets a pod in its turn."""
        if (image := self.probes.pop(instance, None)) is not None:
            if digest:
                self._digests[image] = digest
            self.released += self._held.pop(image)

    def is_awaited(self, instance: str) -> bool:
        return instance in self.probes and bool(self._held[self.probes[instance]])

    def release_all(self) -> None:
        for instance in list(self.probes):
            self.learn(instance, None)

    def compare(self, part: Part, outcome: TaskOutcome) -> None:
        self.learn(part.name, outcome.image)
        record = self.record(part)
        if record and (record.stamp, record.outputs, record.results) != (
            outcome.stamp,
            outcome.outputs,
            outcome.results,
        ):
            pending = [self._groups[part.task.name]]
            while pending:
                later = [group for group in pending.pop().dependents if group.task.name not in self._void]
                self._void.update(group.task.name for group in later)
                pending += later
