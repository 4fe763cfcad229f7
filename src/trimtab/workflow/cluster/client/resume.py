"""Makes the `Workflow` that resumes an earlier one."""

from collections.abc import Iterator
from typing import Any

from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.client import runs
from trimtab.workflow.cluster.client.precheck import pack
from trimtab.workflow.cluster.client.reader import ClusterRun
from trimtab.workflow.cluster.client.shipped import ANNOTATION
from trimtab.workflow.cluster.client.submit import run_manifest
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.core.records import DONE, Record


def manifest(earlier: ClusterRun, shipped: dict[str, Any] | None = None) -> dict[str, Any]:
    """Keeps the earlier run's settings, and also its folder unless a new one was `shipped`."""
    run, replay, summary = earlier.run, earlier.replay, runs.summary(earlier.run)
    spec = run.spec.model_dump(by_alias=True, exclude_none=True, exclude={"approved", "declined", "cancel"})
    records = {record.name: record for record in replay.states.records()}
    spec[ANNOTATION] = run.annotations.get(ANNOTATION)
    spec |= shipped or {"finished": pack(list(_successes_to_keep(replay)), records)}
    spec["resumes"] = replay.origin.model_dump(by_alias=True)
    made = run_manifest(summary.workflow, summary.file, run.namespace, spec)
    made["metadata"]["labels"] = {key: text for key, text in run.labels.items() if key == names.CLASS}
    made["metadata"]["annotations"][names.EARLIER_SECONDS] = str(round(summary.seconds or 0))
    return made


def _successes_to_keep(replay: Replay) -> Iterator[Record]:
    """The records that succeeded, of the tasks whose dependencies will not run again."""
    not_rerun: set[str] = set()
    for name, task in replay.workflow.tasks.items():
        records = replay.states.tasks.get(name, {}).values()
        needs_are_done = not task.final and not_rerun.issuperset(task.needs)
        # A skipped task will be skipped again, except one that the user may approve this time.
        final_states = DONE if task.approve else (*DONE, "skipped")
        if needs_are_done and all(record.state in final_states for record in records):
            not_rerun.add(name)
        yield from (record for record in records if needs_are_done and record.state in DONE)
