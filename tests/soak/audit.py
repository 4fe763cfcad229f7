"""What must be true once a campaign's runs have ended. Each function yields what is not."""

import os
from collections import Counter
from unittest import mock

from soak.shapes import digest, predict

from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.client.connection import Connection
from trimtab.workflow.cluster.client.reader import ClusterRun
from trimtab.workflow.cluster.replay import KEPT_PARTS


def wrong_ends(cluster, runs):
    """The status is read as kubectl shows it, and the journal as `trimtab status` does."""
    for run, records in zip(runs, _replayed(cluster, runs), strict=True):
        state, expected, _ = predict(run.name, run.spec.workflow)
        counts = Counter(record[0] for record in expected.values())
        if (run.status.phase.lower(), run.status.counts) != (state, counts):
            yield f"{run.name} should be {state} with {dict(counts)}, and is {run.status!r}"
        for name in sorted(expected.keys() | records.keys()):
            if records.get(name) != expected.get(name):
                yield f"{run.name}: {name} should be {expected.get(name)}, and is {records.get(name)}"


def _replayed(cluster, runs):
    with mock.patch.dict(os.environ, KUBECONFIG=str(cluster.kubeconfig)):
        connection = Connection(cluster.namespace, None)
    replays = [ClusterRun(connection, run) for run in runs]
    for replay in replays:
        replay.catch_up(replay.run)
    return [digest(replay.records()) for replay in replays]


def wrong_attempts(runs, finished):
    for run in runs:
        expected, ran = predict(run.name, run.spec.workflow).attempts, finished[run.name]
        for attempt in sorted(expected | ran.keys()):
            if (times := len(ran.get(attempt, ()))) != (attempt in expected):
                yield f"{run.name}: {attempt} ran to its end {times} times, not {int(attempt in expected)}"


def leftovers(cluster, evicted):
    """An ended run keeps its journal, and the objects of its last parts that ran to their end."""
    jobs = [job["metadata"] for job in cluster.list("batch/v1/Job")]
    for run, count in Counter(job["labels"][names.WORKFLOW] for job in jobs).items():
        if count > KEPT_PARTS:
            yield f"{run} keeps {count} Jobs"
    kept = {job["name"] for job in jobs} - evicted
    for found in objects(cluster):
        name, part = found["metadata"]["name"], found["metadata"]["labels"].get(names.PART)
        going = found["kind"] == "Pod" and found["status"]["phase"] not in ("Succeeded", "Failed")
        if going or (part not in kept and "entries" not in found.get("data", ())):
            yield f"{found['kind']}/{name} is left behind{_held_by(found['metadata'])}"


def _held_by(metadata):
    """Tells the operator's faults from those of Kubernetes' garbage collector and Job controller."""
    facts = {key: metadata[key] for key in ("deletionTimestamp", "finalizers") if key in metadata}
    facts |= {owner["kind"]: owner["name"] for owner in metadata.get("ownerReferences", ())}
    return f": {facts}" if facts else ""


def objects(cluster):
    kinds = ("v1/Pod", "batch/v1/Job", "v1/ConfigMap")
    return [found for kind in kinds for found in cluster.list(kind, labels=names.RUN)]
