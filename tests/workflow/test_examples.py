"""The examples, run as their READMEs say."""

import csv
import shutil
import signal

from support.project import REPOSITORY, eventually


def copy(example, project):
    ignored = shutil.ignore_patterns("build", "outputs", ".trimtab", "__pycache__")
    shutil.copytree(
        REPOSITORY / "examples/workflows" / example, project.root, ignore=ignored, dirs_exist_ok=True
    )


def test_the_sweep_picks_and_plots_the_best_of_the_trials_that_succeed(project):
    copy("sweep", project)
    tasks = project.run("-p", "costs=[10]", "-p", "gammas=[-1, 0.01, 0.001]").tasks
    diverged, worse, better = (task for name, task in tasks.items() if name.startswith("train["))
    assert diverged["state"] == "failed" and worse["results"]["accuracy"] < better["results"]["accuracy"]
    assert tasks["pick"]["results"]["gamma"] == "0.001" and tasks["pick"]["results"]["test_accuracy"] > 0.95
    best = (project / "build/best.joblib").read_bytes()
    assert best == (project / "build/trials/10-0.001.joblib").read_bytes()
    assert (project / "build/sweep.png").read_bytes().startswith(b"\x89PNG")
    table = csv.DictReader(project.read("build/sweep.csv").splitlines())
    assert [row["gamma"] for row in table] == ["0.001", "0.01"]


def test_the_gate_publishes_only_above_the_threshold_and_after_approval(project, tmp_path):
    copy("gate", project)
    published, registry = tmp_path / "models/digits.joblib", f"registry=file://{tmp_path}/models"
    states = project.run("-p", registry, "-p", "threshold=0.999").states
    assert (states["publish"], states["report"]) == ("skipped", "succeeded") and not published.exists()
    run = project.start("run", "-p", registry)
    eventually(lambda: "publish: waiting" in run.so_far().err)
    assert not published.exists()
    project.trimtab("approve")
    assert "publishing: succeeded" in run.finish().out
    assert published.read_bytes() == (project / "build/model.joblib").read_bytes()


def test_the_torch_and_hydra_project_resumes_to_the_model_of_an_unbroken_run(project):
    def train(*words):
        return project.run("--only", "train", *words).tasks["train"]

    def configure(old, new):
        project.write("conf/train.yaml", project.read("conf/train.yaml").replace(old, new))

    copy("digits", project)
    configure("epochs: 20", "epochs: 60")
    run = project.start("run")
    eventually(lambda: "Epoch 2:" in run.so_far().out or run.process.poll(), 200)
    run.process.send_signal(signal.SIGINT)
    run.finish(130)
    resumed = project.run("--resume")
    assert "Going on after epoch" in resumed.err and resumed.tasks["evaluate"]["results"]["accuracy"] > 0.95
    model = (project / "build/train/model.pt").read_bytes()

    project.write("src/digits/unused.py", "")
    project.environment["UNREAD"] = "1"
    assert set(project.run().states.values()) == {"cached"}
    configure("epochs: 60", "epochs: 6")
    assert train()["not_cached"] == "conf/train.yaml changed"
    assert (project / "build/train/model.pt").read_bytes() != model
    configure("epochs: 6", "epochs: 60")
    assert train()["state"] == "cached"
    # Only the configuration names this module.
    project.write("src/digits/models.py", project.read("src/digits/models.py") + "# A comment.\n")
    assert train()["not_cached"] == "src/digits/models.py changed"
    assert (project / "build/train/model.pt").read_bytes() == model
