import signal
import subprocess

import psutil
import pytest
from support.in_process import command
from support.project import eventually, is_alive

from trimtab.workflow.runner.process_tree import ProcessTree

# A child, one that ignores TERM, and one that leaves the process group and its parent.
# That one is Python, since macOS hides the environment of its own programs.
FAMILY = """
    tasks:
      t:
        grace: 1s
        %s
        inputs: []
        run: |
          if [ -e "$TRIMTAB_CHECKPOINT/saved" ]; then exit 0; fi
          trap 'sleep .2; echo > "$TRIMTAB_CHECKPOINT/saved"; echo saved; exit 0' TERM
          sleep 300 & echo $! > pids
          (trap '' TERM; exec sleep 300) & echo $! >> pids
          python -Sc 'import os, time; child = os.fork()
          print(child) if child else (os.setsid(), time.sleep(99))' >> pids
          echo > ready
          wait
      after: {run: "true", needs: [t]}
    finally:
      tidy: {run: echo "$TRIMTAB_OUTCOME" > outcome}
"""


def survivors(project):
    pids = list(map(int, project.read("pids").split()))
    assert pids
    return list(filter(is_alive, pids))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "cancel"])
def test_cancelling_gives_a_grace_period_and_leaves_nothing(project, how):
    project.workflow(FAMILY % "")
    run = project.start("run", "--json", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    project.wait_for("ready")
    project.trimtab("cancel") if how == "cancel" else run.process.send_signal(how)
    result = run.finish(130)
    assert result.states == {"t": "cancelled", "after": "cancelled", "tidy": "succeeded"}
    assert "t | saved" in result.err and project.read("outcome") == "cancelled\n"
    assert survivors(project) == []
    # It exited with 0, and still was not cached.
    assert project.run("--dry-run").states["t"] == "pending"
    assert set(project.run("--resume").states.values()) == {"succeeded"}


def test_a_timeout_does_the_same_and_a_retry_goes_on_from_the_checkpoint(project):
    project.workflow(FAMILY % "timeout: 3s\n        retries: 1")
    result = project.run()
    assert "timed out after 3s" in result.err and result.tasks["t"]["attempts"] == 2
    assert survivors(project) == []


def test_a_child_gets_the_grace_period_after_its_shell_has_gone(project):
    project.write("slow.sh", "trap 'sleep .5; echo > saved; exit' TERM; echo > ready; sleep 300 & wait")
    project.workflow("tasks: {t: {run: bash slow.sh; echo unreachable}}")
    run = project.start("run")
    project.wait_for("ready")
    run.process.terminate()
    run.finish(130)
    assert (project / "saved").exists()


def test_a_second_ctrl_c_kills(project):
    project.workflow("""tasks: {t: {grace: 1h, run: "trap '' TERM; echo $$ > pids; sleep 300"}}""")
    run = project.start("run", "--json")
    project.wait_for("pids")
    run.process.send_signal(signal.SIGINT)
    eventually(lambda: "again" in run.so_far().err)
    run.process.send_signal(signal.SIGINT)
    assert run.finish(130).tasks["t"]["exit_code"] == 137 and survivors(project) == []


@pytest.mark.parametrize("child", ["sleep 300", "yes", "sleep 300 >/dev/null 2>&1"])
def test_a_background_child_neither_hangs_the_run_nor_outlives_it(project, child):
    project.workflow(f"tasks: {{t: {{run: '{child} & echo $! > pids'}}}}")
    project.peak_megabytes("run")
    assert survivors(project) == []


def test_a_server_that_one_script_starts_is_there_for_the_next(project):
    project.workflow("tasks: {t: {run: ['sleep 300 & echo $! > pids', 'sleep 1; kill -0 $(cat pids)']}}")
    project.run()
    assert survivors(project) == []


def test_tasks_end_and_volumes_are_unlinked_when_trimtab_is_killed(project):
    project.workflow(FAMILY % "volumes: {data: {local: ..}}")
    run = project.start("run")
    project.wait_for("ready")
    assert (project / "data").is_symlink()
    run.process.kill()
    eventually(lambda: not (project / "data").is_symlink())
    assert project.run("--resume").json["state"] == "succeeded"
    assert survivors(project) == []


def test_a_process_may_end_while_its_family_is_listed(monkeypatch):
    def list_and_end():
        yield child.pid
        child.kill()
        child.wait()

    child = subprocess.Popen(["sleep", "99"], start_new_session=True)
    monkeypatch.setattr(psutil, "pids", list_and_end)
    assert ProcessTree([child.pid], "MARK", "x").members() == [child.pid]


def test_a_task_cannot_wait_on_stdin(project):
    project.workflow("tasks: {t: {run: cat; echo read}}")
    assert project.trimtab("run").out == "t | read\n"


@pytest.mark.parametrize(
    "script",
    [
        "head -c 150000000 /dev/zero",
        "head -c 120000000 /dev/urandom",
        "(yes 50% || true) | head -c 120000000 | tr '\\n' '\\r'",
    ],
    ids=["one line", "binary", "redrawn"],
)
def test_huge_output_takes_flat_memory(project, script):
    project.workflow(f"tasks:\n  t:\n    run: |\n      {script}")
    assert project.peak_megabytes("run") < 100
    assert project.peak_megabytes("logs") < 100
    command(project, "gc", "--keep", "0")


def test_the_log_keeps_every_byte_and_the_screen_the_last_drawing(project):
    project.workflow(r"""tasks: {t: {run: 'printf "1%%\r2%%\r\n\377\0ok\nend"'}}""")
    assert project.trimtab("run").raw == b"t | 2%\nt | \xff\0ok\nt | end\n"
    assert project.trimtab("logs", "t").raw == b"1%\r2%\r\n\xff\0ok\nend"


def test_a_closed_pipe_does_not_stop_the_run(project):
    project.workflow("tasks: {t: {run: seq 500000; touch finished}}")
    project.trimtab("run", prefix=["bash", "-o", "pipefail", "-c", '"$@" | head -1', "-"])
    assert (project / "finished").exists()
