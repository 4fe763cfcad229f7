"""Makes the `Workflow` that goes on with an earlier one."""

from collections.abc import Iterator
from typing import Any

from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.client import runs
from trimtab.workflow.cluster.client.precheck import pack
from trimtab.workflow.cluster.client.reader import ClusterRun
from trimtab.workflow.cluster.client.submit import run_manifest
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.core.records import DONE, Record


def manifest(earlier: ClusterRun, shipped: dict[str, Any] | None = None) -> dict[str, Any]:
    """Keeps the earlier run's settings, and also its folder unless a new one was `shipped`."""
    run, replay, summary = earlier.run, earlier.replay, runs.summary(earlier.run)
    spec = run.spec.model_dump(by_alias=True, exclude_none=True, exclude={"approved", "declined", "cancel"})
    records = {record.name: record for record in replay.states.records()}
    spec |= shipped or {"finished": pack(list(_lasting_successes(replay)), records)}
    spec["resumes"] = replay.origin.model_dump(by_alias=True)
    made = run_manifest(summary.workflow, summary.file, run.namespace, spec)
    made["metadata"]["labels"] = {key: text for key, text in run.labels.items() if key == names.CLASS}
    return made


def _lasting_successes(replay: Replay) -> Iterator[Record]:
    """Each success whose needs will not run again."""
    settled: set[str] = set()
    for name, task in replay.workflow.tasks.items():
        records = replay.states.tasks.get(name, {}).values()
        stands = not task.final and settled.issuperset(task.needs)
        # One that was skipped is skipped again, unless it is approved this time.
        lasting = DONE if task.approve else (*DONE, "skipped")
        if stands and all(record.state in lasting for record in records):
            settled.add(name)
        yield from (record for record in records if stands and record.state in DONE)
