"""A large sweep's objects stay within Kubernetes' limits. benchmarks/cluster runs one on a control plane."""

import base64
import json
import random
from datetime import UTC, datetime

import msgspec

from trimtab.workflow.cluster.controller.manifests import Manifests
from trimtab.workflow.cluster.controller.status import run_status
from trimtab.workflow.cluster.journal import Entry
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.cluster.resource import Workflow, WorkflowSpec
from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.pod import task_spec


def test_5000_results_of_1_kb_reach_the_gathering_task_and_stay_out_of_the_workflow(tmp_path):
    text = "tasks: {t: {run: x, matrix: {i: 5000}}, gather: {run: x, needs: [t]}}"
    run = Workflow(name="run", spec=WorkflowSpec(workflow=text))
    replay, noise = Replay(run), random.Random(0)
    while (name := next(iter(replay.launches))) != "gather":
        results = {"r": msgspec.Raw(f'"{noise.randbytes(512).hex()}"')}
        replay.apply(Entry(at=0, instance=name, outcome=TaskOutcome(state="succeeded", results=results)))

    manifests, launch = Manifests(run, replay, "trimtab"), replay.launches["gather"]
    for config_map in (manifests.part(launch)[0], *manifests.needs_of(launch.part.task)[1]):
        files = {key: text.encode() for key, text in config_map.get("data", {}).items()}
        files |= {key: base64.b64decode(data) for key, data in config_map.get("binaryData", {}).items()}
        assert sum(map(len, files.values())) <= 2**20
        for key, content in files.items():
            (tmp_path / key).write_bytes(content)
    (need,) = task_spec.read(tmp_path).needs
    assert len(need.records) == 5000 and need.records[-1].results == results

    replay.apply(Entry(at=0, instance="gather", outcome=TaskOutcome(state="succeeded")))
    status = run_status(replay, {}, 5001, datetime.now(UTC))
    assert status.phase == "Succeeded" and len(json.dumps(status.model_dump(mode="json"))) < 256_000
