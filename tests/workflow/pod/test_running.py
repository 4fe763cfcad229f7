"""The runner, on the files that a pod would hold."""

import base64
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.caps import capped
from support.damage import damaged

from trimtab.workflow.api import Options, connect
from trimtab.workflow.cluster.controller.manifests import Manifests
from trimtab.workflow.cluster.journal import Entry
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.core.events import RunObserver
from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.pod import running


@pytest.fixture
def order(project):
    project.write("word", "shipped")
    file = project.workflow("""
        params: {p: 1}
        tasks:
          a: {run: x}
          b:
            run: echo "seen=$(<word) $p $i ${a.n} ${AWS_SECRET_ACCESS_KEY-none}" > "$TRIMTAB_RESULTS"
            matrix: {i: 1}
            env: {E: $p}
            inputs: [word]
    """)
    engine = connect(file, cluster=True, namespace="default")
    run = Workflow.from_object(engine.preview(engine.prepare(Options()), RunObserver()).manifest)
    replay = Replay(run)
    replay.apply(
        Entry(at=0, instance="a", outcome=TaskOutcome(state="succeeded", results={"n": msgspec.Raw("7")}))
    )
    (launch,) = replay.launches.values()
    return json.loads(Manifests(run, replay, "trimtab").part(launch)[0]["data"]["part.json"])


def lay_out(parent, text="", secret=None):
    base = Path(tempfile.mkdtemp(dir=parent))
    for folder in ("part", "work", "credentials"):
        (base / folder).mkdir()
    (base / "part/part.json").write_text(text)
    for key, value in (secret or {}).items():
        (base / "credentials" / key).write_bytes(value)
    return base


@pytest.mark.skipif(sys.platform != "linux", reason="pods are Linux")
def test_a_task_gets_its_values_and_not_the_store_s_keys(project, order, tmp_path):
    base = lay_out(tmp_path, json.dumps(order), {"AWS_SECRET_ACCESS_KEY": b"key"})
    command = [sys.executable, "-m", "trimtab.workflow.pod", base, base / "message"]
    subprocess.run(command, env=project.environment, check=True)
    assert json.loads((base / "message").read_text())["results"] == {"seen": "shipped 1 0 7 none"}


@pytest.mark.skipif(sys.platform != "linux", reason="pods are Linux")
def test_a_damaged_part_ends_with_an_outcome(order, tmp_path):
    blobs = base64.b64decode(order["folder"]["blobs"])

    def with_byte(place, byte):
        changed = base64.b64encode(blobs[:place] + bytes([byte]) + blobs[place + 1 :]).decode()
        return order | {"folder": order["folder"] | {"blobs": changed}}

    orders = damaged(order) | st.builds(with_byte, st.integers(0, len(blobs)), st.integers(0, 255))

    def outcome_of(text):
        base = lay_out(tmp_path, text)
        code = running.run(str(base), str(base / "message"))
        outcome = msgspec.json.decode((base / "message").read_bytes(), type=TaskOutcome)
        assert outcome.state == "succeeded" if code == 0 else outcome.reason
        return outcome

    @given(orders.map(json.dumps))
    @settings(max_examples=60)
    def any_damage(text):
        outcome_of(text)

    @capped()
    def check():
        for text in ("", "[" * 10**5, json.dumps(order | {"values": {}})):
            assert "part.json in its ConfigMap is damaged" in outcome_of(text).reason
        assert "too old" in outcome_of('{"format": 2}').reason
        assert "spec.folder.blobs" in outcome_of(json.dumps(order | {"folder": {"blobs": "AAAA"}})).reason
        any_damage()

    check()
