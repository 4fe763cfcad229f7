import subprocess
import sys

import pytest
from support.stand_in import end

from trimtab.workflow.cluster.operator import build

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
