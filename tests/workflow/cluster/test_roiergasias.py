import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.caps import capped
from support.damage import damaged
from support.stand_in import end

from trimtab import PermanentError
from trimtab.testing import reconcile_once
from trimtab.workflow.cluster.controller.operator import build
from trimtab.workflow.spec import loading

KIND, JOB = "batch.ankursoni.github.io/v1/Workflow", "batch/v1/Job"
FILE = """
version: 0.1
environment:
  - data-set: weather
task:
  - node: node1
    sequential:
      - environment:
          - stage: "clean {{env:data-set}}"
  - node: node2
    sequential:
      - print: ["{{env:stage}}"]
      - execute: [printenv data-set]
"""


@pytest.fixture
def submit(cluster):
    cluster.run(build("trimtab:test", with_roiergasias=True))
    for node in ("node1", "node2"):
        cluster.simulate_nodes(labels={"node.roiergasias": node, "pool": "ml"})

    def apply(text):
        container = {
            "name": "work",
            "image": "theirs",
            "command": ["./roiergasias", "run", "--file=/in/ml.yaml"],
            "volumeMounts": [{"name": "yaml", "mountPath": "/in"}],
        }
        pod = {"restartPolicy": "Never", "nodeSelector": {"pool": "ml"}, "containers": [container]}
        spec = {
            "workflowYAML": {"name": "ml", "yaml": text},
            "jobTemplate": {"spec": {"backoffLimit": 0, "template": {"spec": pod}}},
        }
        cluster.apply(
            {
                "apiVersion": KIND.rpartition("/")[0],
                "kind": "Workflow",
                "metadata": {"name": "cr"},
                "spec": spec,
            }
        )

    return apply


def running(cluster, job):
    return cluster.eventually(
        lambda: [
            pod
            for pod in cluster.list("v1/Pod", labels=f"job-name={job}")
            if pod["status"]["phase"] == "Running"
        ]
    )[0]


def test_tasks_with_nodes_become_a_config_map_and_a_job_each_in_turn(cluster, submit, project):
    submit(FILE)
    first = running(cluster, "cr-1-node1")
    assert first["spec"]["nodeSelector"] == {"pool": "ml", "node.roiergasias": "node1"}
    assert not cluster.get(JOB, "cr-2-node2")
    end(cluster, first)
    second = running(cluster, "cr-2-node2")
    cluster.wait(KIND, "cr", lambda run: run["status"]["activeJobs"][0]["name"] == "cr-2-node2")
    cluster.delete(JOB, "cr-1-node1")
    end(cluster, second)
    status = cluster.wait(KIND, "cr", lambda run: len(run["status"]["successfulJobs"]) == 2)["status"]
    assert status["activeJobs"] == status["failedJobs"] == [] and not cluster.get(JOB, "cr-1-node1")
    volume = next(volume for volume in second["spec"]["volumes"] if volume["name"] == "yaml")
    assert volume["configMap"]["name"] == "cr-ml-2-node2"
    # The part stands alone, and our module takes the program's place.
    file = project.write("ml.yaml", cluster.get("v1/ConfigMap", "cr-ml-2-node2")["data"]["ml.yaml"])
    *_, module, verb, flag = second["spec"]["containers"][0]["command"]
    command = [sys.executable, "-m", module, verb, flag.replace("/in/ml.yaml", str(file))]
    assert subprocess.check_output(command, text=True) == "clean weather\nweather\n"


def test_without_nodes_there_is_one_job_and_its_failure_shows(cluster, submit):
    text = FILE.replace("- node: node1\n    sequential", "- sequential")
    submit(text)
    end(cluster, running(cluster, "cr"), 1)
    assert (
        cluster.wait(KIND, "cr", lambda run: run["status"]["failedJobs"])["status"]["failedJobs"][0]["name"]
        == "cr"
    )
    assert cluster.get("v1/ConfigMap", "cr-ml")["data"] == {"ml.yaml": text}


OPERATOR = build("trimtab:test", with_roiergasias=True)
CONTAINER = {"name": "c", "command": ["roiergasias", "run"], "volumeMounts": [{"name": "yaml"}]}
POD = {
    "containers": [CONTAINER],
    "initContainers": [],
    "volumes": [{"name": "v"}],
    "nodeSelector": {"a": "b"},
}
TEMPLATE = {"metadata": {"labels": {"a": "b"}}, "spec": {"template": {"spec": POD}}}


def children_for(text, template):
    spec = {"workflowYAML": {"name": "ml", "yaml": text}, "jobTemplate": template}
    run = {
        "apiVersion": KIND.rpartition("/")[0],
        "kind": "Workflow",
        "metadata": {"name": "cr"},
        "spec": spec,
    }
    return reconcile_once(OPERATOR, run).children


@capped()
@given(damaged(TEMPLATE))
@example(TEMPLATE)
def test_any_job_template_is_refused_by_name_or_gives_a_job(template):
    try:
        job = children_for("\ufeff" + FILE, template)["Job/cr-1-node1"]
    except PermanentError as refusal:
        assert template != TEMPLATE and str(refusal).startswith("spec.jobTemplate")
    else:
        assert job["spec"]["template"]["spec"]["nodeSelector"]["node.roiergasias"] == "node1"


@settings(max_examples=40)
@example(["", "", "\x85"])
@given(st.lists(st.text("a1 .:#'\"\n\r\t\x85\u2028\ufeffé~", max_size=5), min_size=3, max_size=3))
def test_a_part_s_file_says_what_the_whole_file_said(words):
    name, value, line = words
    steps = [{"print": [line]}, {"environment": [{f"{name}x": value}]}, {"execute": [line]}]
    text = json.dumps({"environment": [{"a": value}], "task": [{"node": "1", "sequential": steps}]})
    part = children_for(text, TEMPLATE)["ConfigMap/cr-ml-1-1"]["data"]["ml.yaml"]
    assert loading.parse(part, Path("part")).tasks == loading.parse(text, Path("whole")).tasks
