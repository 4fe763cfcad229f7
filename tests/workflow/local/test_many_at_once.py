"""Several runs at once: each has the folder of its launch, and they share the cache and the machine."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil
import pytest
from support.in_process import command
from support.lineage import stored_bytes
from support.project import eventually, is_alive

BIG = 5 * 2**20


@pytest.fixture
def gates(project, tmp_path):
    """A folder outside the project, which every run sees. `$GATE name` waits until that file is in it."""
    folder = tmp_path / "gates"
    folder.mkdir()
    # A path inside a folder of this name is never an input, so the cache does not notice the gates.
    (shared := folder / ".trimtab").mkdir()
    script = folder / "gate"
    script.write_text(f"#!/bin/sh\necho $$ >> {shared}/$1.in\nuntil [ -e {shared}/$1 ]; do sleep 0.1; done\n")
    script.chmod(0o755)
    project.environment["GATE"] = str(script)
    yield Gates(shared)
    for run in command(project, "runs", "--json").json["runs"]:
        if run["state"] == "running":
            command(project, "cancel", run["run"])


class Gates:
    def __init__(self, folder):
        self._folder = folder

    def open(self, name):
        (self._folder / name).touch()

    def arrivals(self, name):
        file = self._folder / f"{name}.in"
        return list(map(int, file.read_text().split())) if file.exists() else []

    def reached(self, name, count=1):
        eventually(lambda: len(self.arrivals(name)) >= count)
        return self.arrivals(name)[-1]


def detach(project, *words):
    return command(project, "run", "--detach", *words).out.strip()


def status(project, run):
    return command(project, "status", run, "--json", code=None).json


def ended(project, run):
    return eventually(
        lambda: (now := status(project, run))["state"] != "running" and tidied(project, run) and now
    )


def tidied(project, run):
    return not (project / f".trimtab/runs/{run}/copied.json").exists()


def git(folder, *words):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return subprocess.run(
        ["git", *who, *words], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def test_a_second_run_has_the_folder_of_its_launch_and_leaves_the_first_one_s_outputs_alone(project, gates):
    project.write("word", "first")
    project.write("other.yaml", "tasks: {peek: {run: 'test ! -e out/a; cat word'}}")
    project.workflow("""
        params: {gate: null}
        tasks:
          a: {run: "cat word > out/a; $GATE $gate; echo $(cat word) >> out/a", inputs: [], outputs: [out/a]}
          b: {run: echo "saw=$(cat out/a)" > "$TRIMTAB_RESULTS"; echo note > side, inputs: [out/a]}
    """)
    (project.root.parent / "disk").mkdir()
    (project / "out").symlink_to(project.root.parent / "disk")
    first = project.start("run", "--json", "-pgate=1")
    gates.reached("1")
    project.write("word", "second")
    second = project.start("run", "--json", "-pgate=2")
    gates.reached("2")
    assert command(project, "run", "other.yaml", "--json").states == {"peek": "succeeded"}
    assert [run["state"] for run in command(project, "runs", "--json").json["runs"]].count("running") == 2
    project.write("word", "third")
    gates.open("2")
    done = second.finish()
    outputs = Path(done.json["outputs_folder"])
    assert done.tasks["b"]["results"]["saw"] == "secondsecond" and project.read("out/a") == "first"
    assert f"Its outputs are in {outputs.relative_to(project.root)}" in done.err
    assert sorted(os.listdir(outputs)) == ["out", "side"] and not (project / "side").exists()
    assert (outputs / "out/a").read_text() == "secondsecond\n"
    gates.open("1")
    assert first.finish().tasks["b"]["results"]["saw"] == "firstthird"


def test_a_detached_run_finds_what_a_run_in_the_folder_does_and_they_share_the_cache(
    project, gates, tmp_path
):
    top, folder = project.root, project / "experiment"
    sources = ["src/by_pth.py", "elsewhere/by_finder.py", "experiment/path/by_variable.py", "lib/beside.py"]

    def edit(version):
        for source in sources:
            project.write(source, f"version = {version}\n")
        project.write("experiment/bin/tool", f"#!/bin/sh\necho {version}\n").chmod(0o755)

    edit(1)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder / ".venv"}))
    (site / "own.pth").write_text(f"{top}/src\nimport __editable___own_finder\n", encoding="utf-8")
    project.write(
        site / "__editable___own_finder.py",
        f"""
        import importlib.util, sys
        MAPPING = {{"by_finder": {str(top / "elsewhere/by_finder")!a}}}
        class Finder:
            def find_spec(name, path=None, target=None):
                if name in MAPPING:
                    return importlib.util.spec_from_file_location(name, MAPPING[name] + ".py")
        sys.meta_path.append(Finder)
        """,
    )
    project.environment["PYTHONPATH"] = str(folder / "path")
    project.environment["PATH"] = f"{folder}/bin:{folder}/.venv/bin:{project.environment['PATH']}"
    project.write(".gitignore", ".venv/\n.env\ndata/\nout\n__pycache__/\n")
    project.write("experiment/.env", "env ")
    project.write("experiment/data/rows", "ignored ")
    project.write(tmp_path / "far/rows", "far ")
    project.write(
        "experiment/main.py",
        """
        import sys
        sys.path.append("../lib")
        import beside, by_finder, by_pth, by_variable
        print(beside.version, by_finder.version, by_pth.version, by_variable.version, end=" ")
        """,
    )
    project.write(
        "experiment/workflow.yaml",
        """
        tasks:
          gate: {run: $GATE go, outputs: [], inputs: []}
          read:
            needs: [gate]
            run: (cat .env data/rows ../../far/rows; python main.py; tool) > out
            inputs: []
            outputs: [out]
          git:
            needs: [gate]
            run: echo "git=$(git log -1 --format=%s)$(git status --porcelain)" > "$TRIMTAB_RESULTS"
        """,
    )
    git(top, "init")
    git(top, "add", ".")
    git(top, "commit", "-m", "launched")
    started = command(project, "run", "experiment", "--detach")
    gates.reached("go")
    edit(2)
    git(top, "commit", "-am", "edited")
    gates.open("go")
    project.root = folder
    run = ended(project, started.out.strip())
    assert "Its outputs will be in experiment/.trimtab/runs/" in started.err
    assert Path(run["outputs_folder"], "out").read_text() == "env ignored far 1 1 1 1 1\n"
    assert run["tasks"]["git"]["results"] == {"git": "launched"} and not (folder / "out").exists()
    assert command(project, "status", run["run"]).err == ""

    assert command(project, "run", "--json").states["read"] == "succeeded"
    assert ended(project, detach(project))["tasks"]["read"]["state"] == "cached"
    git(top, "checkout", "HEAD~")
    assert command(project, "run", "--json").states["read"] == "cached"
    assert project.read("out") == "env ignored far 1 1 1 1 1\n"


def test_big_files_are_not_copied_or_damaged_and_a_change_since_the_launch_fails_their_reader(project, gates):
    names = ["kept", "edited", "replaced", "appended", "emptied"]
    for name in names:
        (project / name).write_bytes(b"a" * BIG)
    project.write("small", "a")
    project.workflow(f"""
        tasks:
          made: {{run: head -c {BIG} /dev/zero > made, inputs: [], outputs: [made]}}
          gate: {{run: $GATE go, needs: [made]}}
          write:
            needs: [gate]
            run: echo b >> appended; echo b > emptied; echo b >> made; chmod 600 kept; wc -c < appended > size
          edited: {{needs: [gate], run: head -c1 edited}}
          replaced: {{needs: [gate], run: 'test "$(head -c1 replaced)" = a'}}
          absolute: {{needs: [gate], run: 'cat "{project.root}/small"'}}
    """)
    project.write("local.yaml", "tasks: {t: {run: 'head -c1 kept; $GATE local', inputs: []}}")
    command(project, "run", "--only", "made")
    local = project.start("run", "local.yaml", "--json")
    gates.reached("local")
    runs = [detach(project), detach(project)]
    gates.reached("go", 2)
    one, two = (project / f".trimtab/runs/{run}/outputs" for run in runs)
    is_cloned = (project / "kept").stat().st_nlink == 1
    assert is_cloned or (one / "kept").samefile(project / "kept")
    assert (one / "made").samefile(two / "made")
    # The links have moved the file's ctime, which the task in the folder must not take for an edit.
    gates.open("local")
    assert "not cached" not in local.finish().err.partition("running")[2].partition("\n")[2]
    assert command(project, "run", "local.yaml", "--json").states == {"t": "cached"}

    with (project / "edited").open("r+b") as file:
        file.write(b"b")
    project.write("new", "b").replace(project / "replaced")
    project.write("small", "bb")
    gates.open("go")
    for run in runs:
        tasks = ended(project, run)["tasks"]
        assert (tasks["write"]["state"], tasks["replaced"]["state"]) == ("succeeded", "succeeded")
        assert is_cloned or '"edited" changed after the run was launched' in tasks["edited"]["reason"]
        assert '"small" changed after the run was launched' in tasks["absolute"]["reason"]
    assert (one / "size").read_text().strip() == str(BIG + 2) and (one / "emptied").read_text() == "b\n"
    assert all((project / name).read_bytes() == b"a" * BIG for name in ("appended", "emptied"))
    assert (project / "kept").stat().st_mode & 0o777 != 0o600 and (project / "kept").stat().st_nlink == 1
    assert {path.stat().st_size for path in project.root.glob(".trimtab/shared/*[0-9]")} == {BIG}


def test_a_killed_run_resumes_from_its_own_checkpoint_and_volume_and_gc_waits_for_it(
    project, gates, tmp_path
):
    project.write(tmp_path / "volume/rows", "rows\n")
    project.write("code", "old\n")
    project.workflow(f"""
        tasks:
          train:
            run: mkdir -p model; cat code data/rows >> model/steps; echo x >> ../log; $GATE go
            outputs: [model]
            checkpoint: [model]
            volumes: {{data: {{local: {tmp_path}/volume}}}}
    """)
    run = detach(project)
    task = gates.reached("go")
    assert "a run is using this folder" in project.trimtab("gc", code=2).err
    runner = next(
        p for p in psutil.Process(task).parents() if "trimtab.workflow.local.unattended" in p.cmdline()
    )
    runner.kill()
    eventually(lambda: not is_alive(task))
    project.write("new.py", "")
    gates.open("go")
    resumed = project.run("--resume", run)
    outputs = Path(resumed.json["outputs_folder"])
    assert (outputs / "model/steps").read_text() == "old\nrows\n" * 2 and os.listdir(outputs) == ["model"]
    assert "the run wrote to ../log in its own copy" in resumed.err
    assert sorted(os.listdir(project.root)) == [".trimtab", "code", "new.py", "workflow.yaml"]
    command(project, "outputs", run, "--to", "fetched")
    assert project.read("fetched/model/steps") == "old\nrows\n" * 2
    command(project, "run")
    command(project, "gc", "--keep", "1")
    assert not outputs.exists() and (tmp_path / "volume/rows").exists() and project.read("code") == "old\n"


def test_runs_compute_the_same_task_once_but_do_not_wait_for_other_code(project, gates):
    project.write("step.sh", "$GATE same; echo same > out")
    project.workflow("tasks: {t: {run: sh step.sh, inputs: [], outputs: [out], resources: {cpu: 0}}}")
    doomed = project.start("run")
    gates.reached("same")
    runs = [detach(project), detach(project)]
    for run in runs:
        eventually(
            lambda run=run: "computing the same" in (status(project, run)["tasks"]["t"].get("reason") or "")
        )
    project.write("step.sh", "echo other > out")
    assert ended(project, detach(project))["tasks"]["t"]["state"] == "succeeded"
    assert len(gates.arrivals("same")) == 1

    doomed.process.kill()
    gates.reached("same", 2)
    gates.open("same")
    assert sorted(ended(project, run)["tasks"]["t"]["state"] for run in runs) == ["cached", "succeeded"]
    assert len(gates.arrivals("same")) == 2


def test_runs_in_any_folder_share_gpus_and_cpu_and_a_nested_run_does_not_wait(project, other_project, gates):
    project.environment["CUDA_VISIBLE_DEVICES"] = "3,5"
    other_project.environment = project.environment
    other_project.write("inner/workflow.yaml", "tasks: {t: {run: 'true', resources: {cpu: 9999}}}")
    other_project.workflow("tasks: {whole: {run: trimtab run inner, resources: {cpu: 9999, memory: 1Ei}}}")
    project.workflow("tasks: {t: {run: $GATE $CUDA_VISIBLE_DEVICES, resources: {gpu: 1, cpu: 1m}}}")
    holders = [detach(project), detach(project)]
    gates.reached("3")
    gates.reached("5")
    third = detach(project)
    eventually(
        lambda: "waiting for gpu (1), behind" in (status(project, third)["tasks"]["t"].get("reason") or "")
    )
    command(project, "cancel", third)
    assert ended(project, third)["state"] == "cancelled"
    whole = other_project.start("run")
    eventually(lambda: "whole: waiting for cpu (9999), behind" in whole.so_far().err)
    assert all(run in whole.so_far().err for run in holders)
    gates.open("3")
    gates.open("5")
    whole.finish()


def test_a_task_that_asks_for_nothing_waits_for_a_busy_core_but_not_for_a_sleeping_task(project, tmp_path):
    project.write("busy.yaml", "tasks: {t: {run: 'echo $$ > pid; while :; do :; done'}}")
    project.workflow("tasks: {t: {run: 'true'}}")
    one_core = [shutil.which("taskset"), "-c", str(min(os.sched_getaffinity(0)))]
    busy = project.start("run", "busy.yaml", prefix=one_core)
    task = int(project.wait_for("pid"))
    try:
        second = project.start("run", prefix=one_core)
        eventually(lambda: "t: waiting for cpu (1), behind" in second.so_far().err)
        os.kill(task, signal.SIGSTOP)
        second.finish()
    finally:
        busy.process.terminate()
    busy.finish(130)


def test_ctrl_z_pauses_the_tasks_and_their_timeout_and_frees_their_cores(project, gates):
    project.workflow("tasks: {t: {run: $GATE go, timeout: 3s, resources: {cpu: 9999}}}")
    project.write("other.yaml", "tasks: {t: {run: 'true', resources: {cpu: 1}}}")
    run = project.start("run")
    task = psutil.Process(gates.reached("go"))
    timed_out = time.monotonic() + 3.2
    run.process.send_signal(signal.SIGTSTP)
    eventually(lambda: psutil.Process(run.process.pid).status() == task.status() == psutil.STATUS_STOPPED)
    command(project, "run", "other.yaml")
    time.sleep(max(0, timed_out - time.monotonic()))
    run.process.send_signal(signal.SIGCONT)
    eventually(lambda: task.status() != psutil.STATUS_STOPPED)
    gates.open("go")
    run.finish()


def test_runs_share_no_linked_scratch_folder_and_a_write_that_they_do_share_is_not_cached(
    project, gates, tmp_path
):
    project.write(tmp_path / "disk/private.yaml", "not: part of the project")
    project.write(tmp_path / "results.csv", "mine\n")
    (tmp_path / "logs").mkdir()
    (project / "scratch").symlink_to(tmp_path / "disk")
    project.workflow("""
        params: {lr: null}
        tasks:
          train: {run: echo $lr > scratch/t; $GATE go; cp scratch/t out, inputs: [], outputs: [out]}
          beside: {run: echo $lr >> ../results.csv}
          log: {run: echo $lr > ../logs/last, inputs: []}
    """)
    runs = [detach(project, f"-plr={lr}") for lr in (1, 2)]
    gates.reached("go", 2)
    gates.open("go")
    for lr, run in enumerate(runs, 1):
        outputs = Path(ended(project, run)["outputs_folder"])
        assert (outputs / "out").read_text() == f"{lr}\n"
        assert (outputs.resolve().parent / "results.csv").read_text() == f"mine\n{lr}\n"
    assert project.read("../results.csv") == "mine\n" and os.listdir(tmp_path / "disk") == ["private.yaml"]
    assert "../logs/last outside its work folder" in project.trimtab("status", runs[0]).err
    assert command(project, "run", "--json", "-plr=1").states == {
        "train": "cached",
        "beside": "succeeded",
        "log": "succeeded",
    }
    assert b"part of the project" not in stored_bytes(project / ".trimtab/store")
