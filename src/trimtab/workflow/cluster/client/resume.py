"""Goes on with a cluster's run from its own spec, with the folder as it was shipped."""

from collections.abc import Iterator
from typing import Any

from trimtab.errors import UserError
from trimtab.workflow.cluster.client.precheck import pack
from trimtab.workflow.cluster.client.runs import ClusterRun, summary
from trimtab.workflow.cluster.client.submit import wrap
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.cluster.resource import KIND
from trimtab.workflow.core import naming
from trimtab.workflow.core.records import DONE, Record


def manifest(earlier: ClusterRun) -> dict[str, Any]:
    """`earlier` has caught up."""
    run = earlier.run
    if not earlier.ended:
        raise UserError(f"{run.name} is still running. Cancel it first, or wait.")
    replay = earlier.replay
    spec = run.spec.model_dump(by_alias=True, exclude_none=True, exclude={"approved", "declined", "cancel"})
    spec["finished"] = pack(list(_kept(replay)), {record.name: record for record in replay.board.records()})
    spec["resumes"] = replay.origin.model_dump(by_alias=True)
    return wrap(KIND, naming.new_run(summary(run).workflow), run.namespace, spec)


def _kept(replay: Replay) -> Iterator[Record]:
    """Each success whose needs will not run again."""
    settled: set[str] = set()
    for name, task in replay.workflow.tasks.items():
        records = replay.board.tasks.get(name, {}).values()
        stands = not task.final and settled.issuperset(task.needs)
        # One that was skipped is skipped again, unless it is approved this time.
        lasting = DONE if task.approve else (*DONE, "skipped")
        if stands and all(record.state in lasting for record in records):
            settled.add(name)
        yield from (record for record in records if stands and record.state in DONE)
