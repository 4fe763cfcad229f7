"""Goes on with a cluster's run from its own spec, with the folder as it was shipped."""

import base64
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

from trimtab.errors import UserError
from trimtab.workflow import naming
from trimtab.workflow.cluster.history import ClusterRun, summary
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.cluster.resource import KIND
from trimtab.workflow.records import DONE, Record

# An object may take about 1.5 MiB.
_ROOM = 500_000


def manifest(earlier: ClusterRun) -> dict[str, Any]:
    """`earlier` has caught up."""
    run = earlier.run
    if not earlier.ended:
        raise UserError(f"{run.name} is still running. Cancel it first, or wait.")
    packed = zlib.compress(msgspec.json.encode(list(_carried_over(earlier.replay))))
    if len(packed) > _ROOM:
        raise UserError("this run has too many results to resume. Run it anew: what is cached is not redone.")
    spec = run.spec.model_dump(by_alias=True, exclude_none=True, exclude={"approved", "declined", "cancel"})
    spec["finished"] = base64.b64encode(packed).decode()
    spec["resumes"] = earlier.replay.origin.model_dump(by_alias=True)
    api_version, _, kind = KIND.rpartition("/")
    metadata = {"name": naming.new_run(summary(run).workflow), "namespace": run.namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def _carried_over(replay: Replay) -> Iterator[Record]:
    """Each success whose needs will not run again, and of the other instances their count of attempts."""
    settled: set[str] = set()
    for name, task in replay.workflow.tasks.items():
        records = replay.board.tasks.get(name, {}).values()
        stands = not task.final and settled.issuperset(task.needs)
        # One that was skipped is skipped again, unless it is approved this time.
        lasting = DONE if task.approve else (*DONE, "skipped")
        if stands and all(record.state in lasting for record in records):
            settled.add(name)
        for record in records:
            if stands and record.state in DONE:
                yield record
            elif record.attempts:
                yield Record(name=record.name, task=name, state="pending", attempts=record.attempts)
