"""Decides which outcomes from the cache check at submit time are valid on the cluster. It does no I/O.

A cached outcome is valid for one image digest, and only a kubelet can resolve a tag. So the first cached part
of each image gets a pod, the probe. The other parts wait until the probe's digest is known.
"""

import operator
from collections import deque
from collections.abc import Mapping

from trimtab.workflow.core.records import DONE, Record, TaskOutcome
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.core.task_instances import Group
from trimtab.workflow.pod.task_spec import digest_in

# All that later tasks can see of an outcome.
_product = operator.attrgetter("stamp", "outputs", "results")


class Prechecked:
    def __init__(self, records: Mapping[str, Record], groups: Mapping[str, Group]) -> None:
        self._records, self._groups = records, groups
        self._digests: dict[str, str] = {}
        # The tasks downstream of a task whose real outcome differs from the prechecked one.
        self._invalid: set[str] = set()
        # Maps each probe's instance to its image, and each image to the parts that wait for its digest.
        self.probes: dict[str, str] = {}
        self._held: dict[str, list[Part]] = {}
        self.released: deque[Part] = deque()

    def record(self, part: Part) -> Record | None:
        record = self._records.get(part.name)
        return record if record and record.state in DONE and part.task.name not in self._invalid else None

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
        """If the probe gave no digest, the next waiting part becomes the probe."""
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
        if record and _product(record) != _product(outcome):
            pending = [self._groups[part.task.name]]
            while pending:
                later = [group for group in pending.pop().dependents if group.task.name not in self._invalid]
                self._invalid.update(group.task.name for group in later)
                pending += later
