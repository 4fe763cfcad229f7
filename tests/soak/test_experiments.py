"""The torch example runs several experiments at once while its code is being edited."""

import shutil
from pathlib import Path

import pytest
from support.manual import copy_example
from support.s3 import url_of

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.timeout(1200)]
MODELS = "src/digits/models.py"
LAYERS = ["ReLU", "Sigmoid", "Tanh", "GELU", "ELU", "Softplus"]


def test_each_experiment_is_a_run_of_its_launch_and_a_teammate_reproduces_the_best(
    project, other_project, bucket, soak
):
    def model_in(folder):
        return Path(folder, "build/train/model.pt").read_bytes()

    copy_example("digits", project)
    for each in (project, other_project):
        each.environment |= {"TRIMTAB_STORE": url_of(bucket), "OMP_NUM_THREADS": "1"}
    code, launched = project.read(MODELS), {}
    for layer in LAYERS[: 6 if soak else 2]:
        project.write(MODELS, code.replace("ReLU", layer))
        launched[project.trimtab("run", "--detach", "-pepochs=2").out.strip()] = layer
    project.write(MODELS, "raise SystemExit('half edited')\n")
    assert [run["state"] for run in project.trimtab("runs", "--json").json["runs"]] == ["running"] * len(
        launched
    )
    for name in launched:
        project.trimtab("logs", "-f", name)
    runs = {name: project.trimtab("status", name, "--json").json for name in launched}
    splits = sorted(run["tasks"]["split"]["state"] for run in runs.values())
    assert splits == ["cached"] * (len(runs) - 1) + ["succeeded"]
    assert len({model_in(run["outputs_folder"]) for run in runs.values()}) == len(runs)

    listed = other_project.trimtab("runs", "--sort=-accuracy", "--json").json["runs"]
    best, worst = listed[0]["run"], listed[-1]["run"]
    accuracy = {name: run["tasks"]["evaluate"]["results"]["accuracy"] for name, run in runs.items()}
    assert accuracy[best] == max(accuracy.values()) > accuracy[worst]
    [change] = other_project.trimtab("diff", worst, best, "--json").json["code"]
    assert change["path"] == MODELS and f"nn.{launched[best]}()" in change["diff"].partition("\n+ ")[2]
    other_project.trimtab("checkout", best, "--to", "best")
    assert set(other_project.run("best", "--store=").states.values()) == {"succeeded"}
    assert model_in(other_project / "best") == model_in(runs[best]["outputs_folder"])

    shutil.rmtree(other_project.root)
    copy_example("digits", other_project)
    for name, layer in launched.items() if soak else ():
        other_project.write(MODELS, code.replace("ReLU", layer))
        lone = other_project.run("--store=", "-pepochs=2").tasks
        assert (
            lone["train"]["state"] == "succeeded"
            and lone["evaluate"]["results"]["accuracy"] == accuracy[name]
        )
        assert model_in(other_project.root) == model_in(runs[name]["outputs_folder"])
