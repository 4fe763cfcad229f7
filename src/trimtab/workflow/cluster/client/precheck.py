"""Finds, before a run is submitted, the instances that need no pod."""

import base64
import zlib
from collections.abc import Callable, Collection, Mapping

import msgspec
from msgspec import structs

from trimtab.errors import UserError
from trimtab.workflow.cluster.controller.manifests import DEFAULT_IMAGE
from trimtab.workflow.cluster.resource import Origin
from trimtab.workflow.core.records import DONE, Artifact, Record, TaskOutcome
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.local.dry_run import CachePredictor
from trimtab.workflow.local.request import RunRequest
from trimtab.workflow.runner.cache.context import ANY_IMAGE
from trimtab.workflow.runner.cache.expected import ExpectedFolder, Layer
from trimtab.workflow.runner.cache.inputs import Unread
from trimtab.workflow.runner.cache.key import Key
from trimtab.workflow.runner.cache.side_files import SideFiles
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.spec import values
from trimtab.workflow.spec.paths import Location
from trimtab.workflow.store.gc.inventory import at_once
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.store import Store, paths_to_reuse
from trimtab.workflow.store.tree import Tree

# An object may take about 1.5 MiB. An instance that is left out gets a pod, which looks in the cache itself.
_ROOM = 500_000


class _Unshipped(Unread):
    """A pod's key cannot cover a file that never reaches the pod."""

    def __init__(self, part: Part, arrives: Callable[[str], bool]) -> None:
        super().__init__({output.path for output in part.outputs}, part.task.volumes)
        self._arrives = arrives

    def __call__(self, path: str) -> bool:
        return super().__call__(path) or not self._arrives(path)


class _Precheck(CachePredictor):
    def __init__(
        self,
        request: RunRequest,
        store: Store,
        origin: Origin,
        earlier: Mapping[str, Record],
        shipped: Mapping[str, Tree],
        gone: Collection[Artifact],
    ) -> None:
        super().__init__(request, store, origin.run, origin.scheduled_time, earlier)
        self._shipped, self._gone, self._snapshot = shipped, gone, Layer(shipped["snapshot"])

    def key_and_state(self, part: Part, unread: Unread) -> tuple[Key, CurrentState]:
        """Computes both as the pod would, whose folder has only the snapshot and the task's inputs."""
        matrix = self.planner.groups[part.task.name].records[part.name].matrix
        image = values.fill(part.task.image or DEFAULT_IMAGE, self.planner.scope(matrix))
        # The operator checks the digest, since only a kubelet can resolve a tag.
        context = structs.replace(
            self.context, environment={}, side_files=SideFiles(Ledger()), image=lambda *, wait: ANY_IMAGE
        )
        arriving, own = _Unshipped(part, self._arrives), Layer()

        def list_input(location: Location) -> Tree:
            own.add("", tree := self.list_input(part, arriving, location))
            return tree

        key = Key(part, image, self.scanner, arriving, list_input)
        in_pod = Unread({output.path for output in part.outputs}, part.task.volumes)
        state = CurrentState(part, context, self.scanner, in_pod, ExpectedFolder([own, self._snapshot], None))
        state.is_remote = True
        return key, state

    def _arrives(self, path: str) -> bool:
        return any(path in tree for tree in self._shipped.values()) or self.stale.reaches_output(path)

    def predict(self, part: Part) -> TaskOutcome | str:
        if any(location.url for location in part.inputs):
            return "only its pod can tell what is at the URL"
        found = super().predict(part)
        if isinstance(found, str):
            return found
        if any(artifact in self._gone for artifact in found.outputs.values()):
            return "its output is gone"
        task = self.request.workflow.tasks[part.task.name]
        # These tasks upload to a URL even when cached, or depend on what happens in the run.
        needs_pod = task.final or task.approve or any(output.url for output in part.outputs)
        return "it needs its pod" if needs_pod and found is not part.earlier else found


def finished(
    request: RunRequest,
    store: Store,
    origin: Origin,
    earlier: Mapping[str, Record],
    shipped: Mapping[str, Tree],
) -> str | None:
    """The value of `spec.finished`. It claims outputs before it checks them, so gc cannot remove them."""
    gone: set[Artifact] = set()
    while True:
        precheck = _Precheck(request, store, origin, earlier, shipped, gone)
        precheck.follow()
        records = [record for record in precheck.planner.records() if record.state in DONE and record.stamp]
        store.reuse(path for record in records for path in paths_to_reuse(record))
        outputs = list({artifact for record in records for artifact in record.outputs.values()})
        missing = {
            output for output, held in zip(outputs, at_once(store.has, outputs), strict=True) if not held
        }
        if not missing:
            return pack(records, earlier)
        gone |= missing


def pack(records: list[Record], earlier: Mapping[str, Record]) -> str | None:
    """Encodes the finished records, and the attempt counts of a resumed run's other instances."""
    done = {record.name for record in records}
    records = records + [
        Record(name=name, task=record.task, state="pending", attempts=record.attempts)
        for name, record in earlier.items()
        if name not in done and record.attempts
    ]
    # Tasks come after those that they need, so the list can be cut at any point.
    while len(data := zlib.compress(msgspec.json.encode(records))) > _ROOM:
        if any(record.state == "succeeded" for record in records[len(records) * 3 // 4 :]):
            raise UserError(
                "this run has too many results to resume. Run it anew: what is cached is not redone."
            )
        records = records[: len(records) * 3 // 4]
    return base64.b64encode(data).decode() if records else None
