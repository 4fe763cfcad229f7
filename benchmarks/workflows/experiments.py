"""Times queueing experiments beside DVC, and finding runs beside MLflow's local store.

`make benchmark-experiments` installs the peers and runs this.
"""

import argparse
import fcntl
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from trimtab import Project
from trimtab.workflow.core.records import Summary

QUIET_PEERS = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "DVC_NO_ANALYTICS": "1"}
TRAIN = "import sys\nopen('model.txt', 'w').write(sys.argv[1])\n"
# DVC's queue runs nothing until it is started. So that trimtab's runs wait too, the first takes every CPU,
# and blocks on a lock until the timing is over.
WORKFLOW = """\
params: {{lr: 0}}
tasks:
  train:
    run: |
      python -c "import fcntl; fcntl.flock(open('{gate}'), fcntl.LOCK_SH)"
      python train.py "$lr"
    outputs: [model.txt]
    resources: {{cpu: {cpus}}}
"""
DVC_FILE = "stages:\n  train:\n    cmd: python train.py ${lr}\n    deps: [train.py]\n    outs: [model.txt]\n"
SUBMIT = """\
import sys, trimtab
project = trimtab.Project()
for lr in range(1, int(sys.argv[1]) + 1):
    project.submit({"lr": lr})
"""
FILL_MLFLOW = """\
import json, sys, mlflow
from mlflow.entities import Metric, Param
client = mlflow.MlflowClient("sqlite:///mlflow.db")
for params, results in json.load(open("runs.json")):
    run = client.create_run("0").info.run_id
    metrics = [Metric(name, value, 0, 0) for name, value in results.items()]
    client.log_batch(run, metrics, [Param(*pair) for pair in params.items()])
    client.set_terminated(run)
"""
# Each prints how many runs it found, the first one's accuracy, and the seconds that the call alone took.
FIND_MLFLOW = """\
import sys, time, mlflow
client = mlflow.MlflowClient("sqlite:///mlflow.db")
where = f"metrics.accuracy > {sys.argv[1]}" if sys.argv[1:] else ""
began = time.perf_counter()
runs = client.search_runs(["0"], where, order_by=["metrics.accuracy DESC"], max_results=50_000)
print(len(runs), runs[0].data.metrics["accuracy"], time.perf_counter() - began)
"""
FIND_TRIMTAB = """\
import sys, time, trimtab
project = trimtab.Project()
where = f"accuracy > {sys.argv[1]}" if sys.argv[1:] else None
began = time.perf_counter()
runs = project.runs(where=where, sort="-accuracy")
print(len(runs), runs[0].row()["results.train.accuracy"], time.perf_counter() - began)
"""


def call(folder: Path, *command: str) -> str:
    environment = os.environ | QUIET_PEERS | {"DVC_SITE_CACHE_DIR": f"{folder.parent}/site"}
    environment.pop("TRIMTAB_STORE", None)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def timed(folder: Path, *command: str) -> tuple[float, str]:
    began = time.perf_counter()
    output = call(folder, *command)
    return time.perf_counter() - began, output


def repository(top: str, files: dict[str, str], *set_up: list[str]) -> Path:
    (folder := Path(top, "project")).mkdir()
    for name, text in (files | {"train.py": TRAIN}).items():
        (folder / name).write_text(text)
    identity = [["git", "config", f"user.{key}", "benchmark"] for key in ("name", "email")]
    for command in (["git", "init"], *identity, *set_up, ["git", "add", "."], ["git", "commit", "-m", "."]):
        call(folder, *command)
    return folder


def queue_in_dvc(sweeps: list[str], count: int) -> float:
    with tempfile.TemporaryDirectory() as top:
        files = {"dvc.yaml": DVC_FILE, "params.yaml": "lr: 0\n"}
        folder = repository(top, files, ["dvc", "init"], ["dvc", "config", "core.check_update", "false"])
        seconds = sum(timed(folder, "dvc", "exp", "run", "--queue", "-S", f"lr={lr}")[0] for lr in sweeps)
        if (queued := call(folder, "dvc", "queue", "status").count("Queued")) != count:
            raise SystemExit(f"DVC queued {queued} of {count} experiments.")
        return seconds


def queue_in_trimtab(commands: list[list[str]], count: int) -> float:
    with tempfile.TemporaryDirectory() as top:
        with Path(top, "gate").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            folder = repository(top, {"workflow.yaml": WORKFLOW.format(gate=gate.name, cpus=os.cpu_count())})
            seconds = sum(timed(folder, *command)[0] for command in commands)
        runs = [run.wait() for run in Project(folder, store="").runs()]
        models = {
            run.outputs(to=Path(top, run.name))[0].read_text() for run in runs if run.state == "succeeded"
        }
        if models != {str(lr) for lr in range(1, count + 1)}:
            raise SystemExit(f"trimtab made {len(models)} of {count} models.")
        return seconds


def medians(trials: dict[str, Callable[[], list[float]]], repeats: int) -> dict[str, list[float]]:
    """The trials take turns, so that a busy moment hurts all alike."""
    rounds = [{name: trial() for name, trial in trials.items()} for _ in range(repeats)]
    return {
        name: list(map(statistics.median, zip(*(r[name] for r in rounds), strict=True))) for name in trials
    }


def compare_queueing(count: int, repeats: int) -> None:
    values = [str(lr) for lr in range(1, count + 1)]
    detached = [["trimtab", "run", "--detach", "-p", f"lr={lr}"] for lr in values]
    trials: dict[str, Callable[[], list[float]]] = {
        "dvc exp run --queue, for each": lambda: [queue_in_dvc(values, count)],
        "dvc exp run --queue, one sweep": lambda: [queue_in_dvc([",".join(values)], count)],
        "trimtab run --detach, for each": lambda: [queue_in_trimtab(detached, count)],
        "Project.submit, one script": lambda: [
            queue_in_trimtab([[sys.executable, "-c", SUBMIT, str(count)]], count)
        ],
    }
    seconds = {name: found[0] for name, found in medians(trials, repeats).items()}
    each, sweep, *_ = seconds.values()
    print(f"\n{f'Queueing {count} experiments':<34}{'time':>10}{'DVC for each /':>17}{'DVC sweep /':>14}")
    for name, took in seconds.items():
        print(f"{name:<34}{took:8.2f} s{each / took:15.1f} x{sweep / took:12.1f} x", flush=True)


def fill_histories(folder: Path, count: int, peers_python: str) -> list[float]:
    """Gives both the same runs, each with five params and five results. Returns the accuracies."""
    draw = random.Random(0).random
    names = ("accuracy", "loss", "f1", "precision", "recall")
    runs = [({f"p{n}": f"{draw():.4f}" for n in range(5)}, {n: draw() for n in names}) for _ in range(count)]
    (folder / "runs.json").write_bytes(msgspec.json.encode(runs))
    call(folder, peers_python, "-c", FILL_MLFLOW)
    # The others are copies of one real run.
    (folder / "workflow.yaml").write_text("tasks: {train: {run: 'true'}}")
    call(folder, "trimtab", "run")
    (real,) = (folder / ".trimtab/runs").iterdir()
    summary = msgspec.json.decode((real / "run.json").read_bytes(), type=Summary)
    for number, (summary.params, results) in enumerate(runs):
        summary.results = {f"train.{name}": str(value) for name, value in results.items()}
        summary.non_strings, summary.started = list(summary.results), summary.started - 1
        copy = shutil.copytree(real, real.with_name(f"project-{number}"))
        (copy / "run.json").write_bytes(msgspec.json.encode(summary))
    shutil.rmtree(real)
    return [results["accuracy"] for _, results in runs]


def compare_finding(count: int, repeats: int, peers_python: str) -> None:
    def find(python: str, script: str, least: list[str], wanted: int) -> list[float]:
        seconds, output = timed(folder, python, "-c", script, *least)
        found, best, inner = map(float, output.splitlines()[-1].split())
        if (found, best) != (wanted, max(accuracies)):
            raise SystemExit(f"{python} found {found:.0f} runs of {wanted}, and {best} as the best.")
        return [seconds, inner]

    def print_table(least: list[str], wanted: int) -> list[float]:
        where = [f"--where=accuracy > {value}" for value in least]
        seconds, output = timed(folder, "trimtab", "runs", "--sort=-accuracy", *where)
        if output.count("\n") != wanted + 1:
            raise SystemExit(f"trimtab runs did not print {wanted} runs.")
        return [seconds]

    with tempfile.TemporaryDirectory() as top:
        (folder := Path(top, "project")).mkdir()
        accuracies = fill_histories(folder, count, peers_python)
        for least, wanted in (([], count), (["0.9"], sum(value > 0.9 for value in accuracies))):
            trials: dict[str, Callable[[], list[float]]] = {
                "MlflowClient.search_runs, SQLite": partial(find, peers_python, FIND_MLFLOW, least, wanted),
                "Project.runs": partial(find, sys.executable, FIND_TRIMTAB, least, wanted),
                "trimtab runs": partial(print_table, least, wanted),
            }
            print(f"\n{f'{wanted:,} of {count:,} runs, sorted':<34}{'process':>10}{'call':>10}")
            for name, seconds in medians(trials, repeats).items():
                print(f"{name:<34}" + "".join(f"{each:8.2f} s" for each in seconds), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--experiments", type=int, default=20, help="0 leaves this comparison out")
    parser.add_argument("--runs", type=int, default=10_000, help="0 leaves this comparison out")
    given = parser.parse_args()
    for name in ("trimtab", "dvc", "mlflow"):
        if not (program := shutil.which(name)):
            raise SystemExit(f"{name} is not on PATH. Run: make benchmark-experiments")
        with tempfile.TemporaryDirectory() as top:
            (folder := Path(top, "empty")).mkdir()
            print(name, call(folder, program, "--version").split()[-1])
    if given.experiments:
        compare_queueing(given.experiments, given.repeats)
    if given.runs:
        compare_finding(given.runs, given.repeats, str(Path(program).with_name("python")))


if __name__ == "__main__":
    main()
