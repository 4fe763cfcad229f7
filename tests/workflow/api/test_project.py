"""`Project` and `Run`, on this machine."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy
import pandas
import pytest
from jupyter_client.manager import KernelManager
from support.in_process import command
from support.project import REPOSITORY, eventually, is_alive

from trimtab import Project, UserError

TRAINING = """
    params: {lr: 0.5, sizes: "[1]"}
    tasks:
      train:
        run: echo "<b>$lr</b>" | tee model
        outputs: [model]
      evaluate:
        inputs: [model]
        run: |
          printf '{"accuracy": %s, "label": "7", "ok": true, "note": "<i>"}' $lr > "$TRIMTAB_RESULTS"
      each: {matrix: {size: $sizes}, run: echo $size}
"""
SLOW = """
    tasks:
      slow: {run: 'echo $$ > pid; until test -e go; do sleep 0.05; done'}
    finally:
      tidy: {run: echo done > tidied}
"""


@pytest.fixture
def here(project):
    with mock.patch.dict(os.environ, project.environment, clear=True):
        yield Project(project.root)
    project.write("go", "")


def test_a_run_gives_its_results_logs_and_outputs_and_prints_nothing(project, here, tmp_path, capfd):
    project.workflow(TRAINING)
    run = here.run(params={"lr": numpy.float32(0.25), "sizes": [2, 3]})
    assert (run.state, run.params) == ("succeeded", {"lr": "0.25", "sizes": "[2, 3]"})
    assert run.logs("train") == "<b>0.25</b>\n"
    assert run.logs("each") == "each[size=2] | 2\neach[size=3] | 3\n"
    [model] = run.outputs("train", to=tmp_path / "models")
    assert model == tmp_path / "models/model" and model.read_text() == "<b>0.25</b>\n"
    assert "<i>" not in run._repr_html_() and "note=&lt;i&gt;" in run._repr_html_()
    assert capfd.readouterr() == ("", "")

    expected = {"accuracy": 0.25, "label": "7", "ok": True, "note": "<i>"}
    assert run.results["evaluate"] == expected
    assert command(project, "status", "--json").tasks["evaluate"]["results"] == expected
    flat = {f"evaluate.{name}": value for name, value in expected.items()}
    assert command(project, "runs", "--json").json["runs"][0]["results"] == flat
    # As 0.1.0 wrote it, with only the text of each.
    described = project / f".trimtab/runs/{run.name}/run.json"
    described.write_text(described.read_text().replace('"non_strings"', '"unknown"'))
    assert command(project, "runs", "--json").json["runs"][0]["results"] == flat

    here.run(only="evaluate")
    table = pandas.DataFrame([each.row() for each in here.runs()])
    assert list(table["results.evaluate.accuracy"]) == [0.5, 0.25]
    assert list(table["params.lr"]) == ["0.5", "0.25"] and table["run"][1] == here.get(run.name).name


def test_it_works_in_a_thread_and_in_an_event_loop_and_leaves_signals_alone(project, here):
    project.workflow("tasks: {t: {run: 'true'}}")

    async def in_loop():
        return here.run()

    with mock.patch.object(signal, "signal", side_effect=AssertionError), ThreadPoolExecutor() as pool:
        runs = [
            *pool.map(lambda _: here.run(), range(2)),
            asyncio.new_event_loop().run_until_complete(in_loop()),
        ]
    assert [run.state for run in runs] == ["succeeded"] * 3


def test_a_run_is_approved_and_resumed_and_keeps_what_it_was_told(project, here):
    project.write("made", "mine")
    project.workflow("""
        params: {word: a}
        tasks:
          make: {run: echo $word > made, outputs: [made]}
          publish: {approve: true, inputs: [made], run: test -e ready && cat made}
    """)
    run = here.submit({"word": "b"})
    run.approve("publish")
    assert run.wait().state == "failed" and run.tasks == {"make": "succeeded", "publish": "failed"}
    assert run.notices == ["publish failed: exit code 1"] and project.read("made") == "mine"
    project.write("ready", "")
    run.resume(wait=False).approve()
    assert run.wait().state == "succeeded" and run.logs("publish") == "b\n"
    # A run in the folder itself moves the user's file away.
    assert ".trimtab/replaced" in here.run(only="make").notices[0]
    assert ".trimtab/replaced" in command(project, "status").err


def test_each_approval_is_for_the_next_task_also_in_a_queued_resume_of_another_file(project, here):
    run = Project(project.write("gates.yaml", "tasks: {a: {run: 'false'}}")).run()
    gates = "tasks: {a: {approve: true, run: 'true'}, b: {approve: true, needs: [a], run: 'true'}}"
    project.write("gates.yaml", gates)
    project.workflow(SLOW)
    project.start("run")
    project.wait_for("pid")
    resumed = Project(project / "workflow.yaml").get(run.name).resume(wait=False)
    assert resumed.tasks == {}
    project.write("go", "")
    resumed.approve()
    resumed.approve()
    assert resumed.wait(timeout=60).tasks == {"a": "succeeded", "b": "succeeded"}


def test_a_resume_that_needs_a_busy_folder_is_queued_where_it_can_be_seen_and_cancelled(project, here):
    project.workflow("tasks: {slow: {run: 'false'}}")
    second, third = here.run(), here.run()
    project.workflow(SLOW)
    project.start("run")
    project.wait_for("pid")
    first, second, third = here.runs()[0], second.resume(wait=False), third.resume(wait=False)
    assert [run.state for run in here.runs()] == ["running"] * 3 and "Waiting" in second.notices[0]
    assert command(project, "status", "--json").json["run"] == first.name
    with pytest.raises(TimeoutError):
        second.wait(timeout=0)
    with pytest.raises(UserError, match="still running"):
        first.resume()
    second.cancel()
    assert (second.wait().state, first.state) == ("cancelled", "running")
    project.write("go", "")
    assert first.wait().state == third.wait().state == "succeeded" and "Waiting" not in str(third.notices)


@pytest.mark.parametrize(("verb", "state"), [("run", "cancelled"), ("submit", "succeeded")])
def test_only_a_submitted_run_outlives_its_script(project, here, verb, state):
    project.workflow(SLOW)
    script = f"import time, trimtab; trimtab.Project().{verb}(); time.sleep(300)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=project.root) as process:
        [run] = eventually(here.runs)
        folder = run.outputs_folder or project.root
        eventually((folder / "pid").exists)
        process.kill()
    if verb == "submit":
        (folder / "go").touch()
    assert run.wait().state == state and (folder / "tidied").read_text() == "done\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda here: here.run({"lrr": 1}), 'Did you mean "lr"'),
        (lambda here: here.run({"lr": None}), 'the param "lr" must be'),
        (lambda here: here.run({"lr": object()}), 'the param "lr" must be'),
        (lambda here: here.run(jobs=0), '"jobs" must be'),
        (lambda here: here.submit(), "the secret TOKEN, which is not set"),
        (lambda here: here.get("../runs"), "there is no run"),
        (lambda here: Project("no/such/folder"), "no/such/folder: there is no such"),
        (lambda here: Project(namespace="team"), "cluster=True"),
    ],
)
def test_a_mistake_is_raised_and_nothing_runs(project, here, call, message):
    project.workflow("params: {lr: 1}\ntasks: {t: {run: 'true', secrets: {TOKEN: api/token}}}")
    with pytest.raises(UserError, match=message):
        call(here)
    assert here.runs() == []


def test_in_a_real_kernel_an_interrupt_cancels_the_run_and_a_run_shows_as_a_table(project, here, tmp_path):
    project.workflow(SLOW)
    kernel = KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "k.json"))
    kernel.start_kernel(cwd=project.root, env=os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")})
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        client.execute("from trimtab import Project; project = Project(); project.run()")
        task = int(project.wait_for("pid"))
        kernel.interrupt_kernel()
        while (reply := client.get_shell_msg(timeout=120))["msg_type"] != "execute_reply":
            pass
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert not is_alive(task) and project.read("tidied") == "done\n"

        messages = []
        client.execute_interactive("project.runs()[0]", output_hook=messages.append, timeout=120)
        [shown] = [each["content"]["data"] for each in messages if each["msg_type"] == "execute_result"]
        assert "<td>slow</td><td>cancelled</td>" in shown["text/html"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_the_manual_s_examples_run(project, here, monkeypatch, capsys):
    page = (REPOSITORY / "docs/workflows/python.md").read_text()
    project.workflow(re.findall(r"(?s)```yaml\n(.*?)```", page)[0])
    monkeypatch.chdir(project.root)
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), {})
    assert project.read("models/model.txt") == "trained with 0.1\n"
    assert here.runs()[0].logs("publish") == "published\n" and "0.9" in capsys.readouterr().out


def test_workflows_whose_runs_have_like_names_keep_their_own_history_in_a_store(project, here, tmp_path):
    store = f"file://{tmp_path}/store"
    for name in ("训练", "评估"):
        Project(project.write(f"{name}.yaml", "tasks: {t: {run: 'true'}}"), store=store).run()
    assert {run.name[:4] for run in here.runs()} == {"run-"}
    assert "Removed 0 runs" in command(project, "gc", "--store", store, "--keep", "1").out


def test_importing_it_loads_nothing_heavy():
    script = "import sys, trimtab; print(*sys.modules); trimtab.Project('.'); print(*sys.modules)"
    bare, used = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert [name for name in bare.split() if name.startswith("trimtab")] == ["trimtab"]
    assert not {"aiohttp", "asyncio", "pydantic", "rich", "obstore"} & set(used.split())
