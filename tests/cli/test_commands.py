import json
import re
import subprocess
import sys

from support.in_process import command
from support.project import REPOSITORY, eventually

from trimtab.cli.main import COMMANDS
from trimtab.cli.run import run

TWO = """
    name: two
    params: {p: 1}
    tasks:
      make: {run: echo "making $p"; echo $p > out, inputs: [], outputs: [out]}
      end: {matrix: {n: 2}, run: echo "using $n", inputs: [out], when: $p > 0}
"""


def test_history_is_read_by_run_and_by_task_from_any_folder(project, tmp_path):
    project.workflow(TWO)
    first, second = (project.run("-p", f"p={p}").json for p in (1, 2))
    runs = project.trimtab("runs", "--json", "-C", project.root, cwd=tmp_path).json["runs"]
    assert [(run["run"], run["params"]) for run in runs] == [
        (second["run"], {"p": "2"}),
        (first["run"], {"p": "1"}),
    ]
    assert first["run"] in command(project, "runs").out
    assert command(project, "status", "--json").json == second
    assert "end[n=1]  succeeded" in command(project, "status", first["run"]).out
    assert command(project, "logs", "make").out == "making 2\n"
    assert command(project, "logs", first["run"], "end").out == "end[n=0] | using 0\nend[n=1] | using 1\n"
    assert command(project, "logs", "end[n=1]").out == "using 1\n"
    assert command(project, "outputs", "--json").json["outputs"][0]["path"] == "out"
    assert "old/out" in command(project, "outputs", first["run"], "--to", "old").out
    assert (project.read("old/out"), project.read("out")) == ("1\n", "2\n")


def test_a_cached_task_shows_the_log_of_the_run_that_made_it(project):
    project.workflow(TWO)
    first = project.run().json["run"]
    project.run()
    logs = command(project, "logs", "make")
    assert logs.out == "making 1\n" and first in logs.err


def test_logs_can_be_followed(project):
    project.workflow(
        "tasks: {t: {run: 'echo one; echo > ready; until [ -e go ]; do sleep .02; done; echo two'}}"
    )
    run = project.start("run")
    project.wait_for("ready")
    logs = project.start("logs", "-f")
    eventually(lambda: logs.so_far().out == "t | one\n")
    (project / "go").touch()
    run.finish()
    assert logs.finish().out == "t | one\nt | two\n"


def test_a_wrong_word_is_bad_input(project):
    project.workflow(TWO)
    project.run()
    for words, message in [
        (["status", "two-zzzzz"], 'no run "two-zzzzz"'),
        (["status", "../.."], "no run"),
        (["logs", "mak"], 'Did you mean "make"?'),
        (["approve"], "not running"),
        (["run", "--resume", "nothing"], 'no run "nothing"'),
        (["run", "-p", "p"], "name=value"),
        (["run", "-p", "p=\udcff"], "not UTF-8"),
        (["run", "--store", "file:///\udcff"], "not UTF-8"),
        (["run", "-j", "0"], "range"),
        (["gc", "--older-than", "3"], "with a unit"),
        (["status", "-C", "/"], "no runs"),
    ]:
        assert message in project.trimtab(*words, code=2).err


def test_gc_keeps_what_kept_runs_need_and_frees_the_rest(project):
    project.workflow(TWO)
    runs = [project.run("-p", f"p={p}").json["run"] for p in (1, 2, 1)]
    assert "Removed 0 runs" in command(project, "gc").out + command(project, "gc", "--older-than", "1h").out
    assert runs[1] in command(project, "gc", "--keep", "1", "--dry-run").out
    assert len(command(project, "runs", "--json").json["runs"]) == 3
    assert command(project, "gc", "--max-size", "1MB").out.startswith("Removed 0 runs")
    own = f"file://{project.root}/.trimtab/store"
    assert "own store" in project.trimtab("gc", "--keep", "0", "--store", own, code=2).err
    assert "over --max-size" in command(project, "gc", "--keep", "1", "--max-size", "1B").err
    assert [run["run"] for run in command(project, "runs", "--json").json["runs"]] == runs[2:]
    output, code, origin = sorted(blob.read_text() for blob in project.root.glob(".trimtab/store/blobs/*/*"))
    assert (output, code, json.loads(origin)["params"]) == ("1\n", project.read("workflow.yaml"), {"p": "1"})
    (project / "out").unlink()
    assert set(project.run().states.values()) == {"cached"}
    assert set(project.run("-p", "p=2").states.values()) == {"succeeded"}


def test_graph(project):
    project.workflow(TWO)
    assert command(project, "graph").out == "make\nend[n] <- make  (when $p > 0)\n"
    assert (
        command(project, "graph", "--mermaid").out
        == 'flowchart LR\n  t0["make"]\n  t1["end[n]"]\n  t0 -.-> t1\n'
    )


def test_bash_completes_commands_tasks_params_and_runs(project):
    project.workflow(TWO)
    name = command(project, "run", "--json").json["run"]
    script = """
        eval "$(trimtab completion bash)"
        offer() {
          COMP_WORDS=(trimtab "$@"); COMP_CWORD=$#; COMPREPLY=()
          _trimtab_completion trimtab; echo "${COMPREPLY[@]}"
        }
        offer sta; offer run --only ma; offer run -p ''; offer status tw
    """
    out = subprocess.check_output(
        ["bash", "-c", script], cwd=project.root, env=project.environment, text=True
    )
    assert out.split() == ["status", "make", "p=", name]


def test_closed_streams_lose_only_what_is_printed(project):
    project.workflow(TWO)
    for words in ("run", "logs"):
        project.trimtab(words, prefix=["bash", "-c", 'exec "$@" <&- >&- 2>&-', "-"])
    assert project.read(".trimtab/runs.lock") == "" and len(project.read(".trimtab/lock").splitlines()) == 2
    assert command(project, "logs", "make").out == "making 1\n"


def test_zsh_and_fish_get_a_script_too(project):
    for shell in ("zsh", "fish"):
        assert f"_TRIMTAB_COMPLETE={shell}_complete" in command(project, "completion", shell).out


def test_the_manual_has_each_command_and_flag_of_run_and_the_json_as_it_is(project):
    page = (REPOSITORY / "docs/workflows/commands.md").read_text()
    assert {name for name in COMMANDS if not re.search(rf"`(trimtab )?{name}\b", page)} == {
        "operator",
        "cluster",
    }
    flags = [param.opts for param in run.params if param.opts[0].startswith("-")]
    assert [names for names in flags if not any(re.search(rf"`{name}[ `]", page) for name in names)] == []
    shown = json.loads(re.search(r"```json(.*?)```", page, re.DOTALL)[1])
    project.workflow("tasks: {train: {run: 'true'}}")
    real = command(project, "run", "--json").json
    assert (list(real), list(real["tasks"]["train"])) == (list(shown), list(shown["tasks"]["train"]))


def test_version(project):
    assert command(project, "version").out == command(project, "--version").out != ""


def test_windows_is_pointed_to_wsl():
    script = "import sys; from trimtab.cli.main import main; sys.platform = 'win32'; main()"
    result = subprocess.run([sys.executable, "-c", script, "run"], capture_output=True, text=True)
    assert result.returncode == 2 and "WSL" in result.stderr


def test_a_local_run_loads_nothing_heavy(project):
    project.workflow(TWO)
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = {line.rpartition("|")[2].strip() for line in project.run().err.splitlines()}
    assert "trimtab.workflow.core.planner" in loaded
    assert not loaded & {
        "aiohttp",
        "asyncio",
        "pydantic",
        "rich",
        "obstore",
        "trimtab.kube",
        "trimtab.operator",
    }
