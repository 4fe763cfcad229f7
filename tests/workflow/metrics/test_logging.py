"""What a real task logs can be read while it runs, and after a retry, a resume or a cache hit."""

import csv
import subprocess
import sys

from support.in_process import command
from support.s3 import url_of
from support.terminal import Terminal

import trimtab

LOG = 'log() { echo "{\\"step\\": $1, \\"loss\\": $2}" >> "$TRIMTAB_METRICS"; }\n'


def losses(project, *words):
    return [
        (row["step"], row["loss"]) for row in command(project, "metrics", "--json", *words).json["metrics"]
    ]


def test_curves_are_live_and_outlast_a_retry_a_resume_a_cache_hit_and_gc(project):
    project.write("log.sh", LOG)
    project.workflow("""
        tasks:
          train:
            inputs: []
            retries: 1
            run: |
              . ./log.sh; echo >> "$TRIMTAB_CHECKPOINT/starts"
              case $(wc -l < "$TRIMTAB_CHECKPOINT/starts") in
                1) log 1 4; log 2 99; printf '{"step": 3, "lo' >> "$TRIMTAB_METRICS"
                   until test -e .trimtab/go; do sleep 0.05; done; exit 1;;
                2) log 2 3; log 3 NaN; exit 1;;
                3) log 4 1;;
              esac
    """)
    run = Terminal(project, "run")
    run.expect("step 2: loss=99")
    assert losses(project) == [(1, 4), (2, 99)]
    (project / ".trimtab/go").touch()
    run.finish(1)
    command(project, "run", "--resume")
    whole = [(1, 4), (2, 3), (3, "NaN"), (4, 1)]
    assert losses(project) == whole
    printed = project.trimtab("metrics", "train")
    assert " ".join(printed.out.splitlines()[1].split()) == "train loss 4 (1 not finite) 4 1 1 4"
    assert "skipped 1 line" in printed.err

    assert command(project, "run", "--json").states == {"train": "cached"}
    command(project, "gc", "--keep", "1")
    assert len(command(project, "runs", "--json").json["runs"]) == 1 and losses(project) == whole
    table = list(csv.reader(command(project, "metrics", "--csv").out.splitlines()))
    assert table[:2] == [["task", "step", "loss"], ["train", "1", "4.0"]] and len(table) == 5
    [cached] = trimtab.Project(project.root, store="").runs()
    assert cached.metrics("train")[-1] == {"task": "train", "step": 4, "loss": 1.0}


def test_a_teammate_reads_the_curves_of_a_run_and_of_a_hit_on_it_but_no_secret(
    project, other_project, bucket
):
    for each in (project, other_project):
        each.environment |= {"TRIMTAB_STORE": url_of(bucket), "KEY": "hunter2-hunter2"}
        each.write("log.sh", LOG)
        each.workflow("""
            tasks:
              train:
                matrix: {rate: [1, 2]}
                inputs: []
                secrets: {KEY: hub/key}
                run: . ./log.sh; log 1 $rate; echo "{\\"$KEY\\":1}" >> "$TRIMTAB_METRICS"
        """)
    run = project.run().json["run"]
    theirs = other_project.trimtab("metrics", run, "train[rate=2]", "--csv").out
    assert "train[rate=2],1,2.0" in theirs and "rate=1" not in theirs and "hunter2" not in theirs
    assert set(other_project.run().states.values()) == {"cached"}
    assert other_project.trimtab("metrics", "train[rate=2]", "--csv").out == theirs
    assert not any(b"hunter2" in path.read_bytes() for path in project.root.rglob("*") if path.is_file())


def test_tensorboard_s_files_in_the_outputs_count_too(project):
    project.write(
        "write.py",
        """
        from tensorboard.summary import Writer
        for folder, scale in (("train", 1), ("validation", 2)):
            writer = Writer(f"made/{folder}")
            for step in (10, 20):
                writer.add_scalar("loss", scale / step * 10, step)
            writer.close()
        """,
    )
    subprocess.run([sys.executable, "write.py"], cwd=project.root, check=True)
    project.workflow("tasks: {train: {run: cp -r made board, inputs: [made], outputs: [board]}}")
    for state in ("succeeded", "cached"):
        assert command(project, "run", "--json").states == {"train": state}
        assert command(project, "metrics", "--json").json["metrics"] == [
            {"task": "train", "step": 10, "train/loss": 1, "validation/loss": 2},
            {"task": "train", "step": 20, "train/loss": 0.5, "validation/loss": 1},
        ]


def test_each_task_s_peak_memory_and_cpu_time_are_recorded(project):
    project.write("use.py", "import time\nheld = b'x' * 200_000_000\nwhile time.process_time() < 0.4: pass\n")
    project.workflow("""
        tasks:
          plain: {run: python use.py}
          observed: {run: python use.py, cache: true}
          idle: {run: sleep 0.5}
    """)
    tasks = command(project, "run", "--json").tasks
    for task in (tasks["plain"], tasks["observed"]):
        assert 200e6 < task["peak_memory"] < 300e6 and task["cpu_seconds"] >= 0.4
    assert (tasks["idle"]["peak_memory"] or 0) < 50e6 and tasks["idle"]["cpu_seconds"] < 0.3
