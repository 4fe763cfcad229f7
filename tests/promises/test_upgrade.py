"""The last release is installed beside this one. This one finishes, reads and cleans what that one began."""

import contextlib
import json
import re
import subprocess
import sys

import pytest
from promises.record import WORKFLOW
from promises.test_samples import ALL, assert_whole
from support.project import REPOSITORY, TRIMTAB
from support.stand_in import StandIn
from uv import find_uv_bin

from trimtab.workflow.cluster.resource import KIND

# It needs the repository's history.
pytestmark = [pytest.mark.long, pytest.mark.xdist_group("upgrade")]
RELEASE = "ac72a55"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Its source, with an environment in `venv`."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    for words in (["venv", "--python", sys.executable, "venv"], ["pip", "install", "--python", "venv", "."]):
        subprocess.run([find_uv_bin(), *words], cwd=folder, check=True)
    return folder


@pytest.fixture
def old(project, release):
    project.workflow(WORKFLOW)
    project.write("data.txt", "data")
    project.command = [release / "venv/bin/python", "-m", "trimtab"]
    return project.command


@pytest.mark.parametrize("is_shared", [False, True], ids=["own store", "shared store"])
def test_local_runs(project, old, tmp_path, is_shared):
    store = ["--store", f"file://{tmp_path}/store"] * is_shared
    first = project.run(*store, "-p", "who=you").json["run"]
    project.environment["FAIL"] = "yes"
    failed = project.run(*store, "--no-cache", code=1).json["run"]
    del project.environment["FAIL"]

    project.command = TRIMTAB
    assert [run["run"] for run in project.trimtab("runs", "--json").json["runs"]] == [failed, first]
    assert project.run("--resume").tasks["finish"]["results"] == {"all": ALL, "seen": "1 2"}
    assert "Hello, you" in project.trimtab("logs", first).out
    project.trimtab("outputs", first, "--to", "../first")
    assert_whole(tmp_path / "first/out/1")
    project.trimtab("gc", "--keep=1", *store)
    project.trimtab("gc", "--keep=1")
    assert [run["run"] for run in project.trimtab("runs", "--json").json["runs"]] == [failed]
    project.trimtab("outputs", "--to", "../last")
    assert_whole(tmp_path / "last/out/1")
    assert not (project / ".trimtab/replaced").exists()


def test_gc_keeps_the_last_success_of_a_store_that_does_not_say_which_it_is(project, old, tmp_path):
    store = ["--store", f"file://{tmp_path}/store"]
    project.workflow(
        "params: {n: 1}\ntasks: {t: {run: 'echo $n > m; [ $n != 2 ]', inputs: [], outputs: [m]}}"
    )
    good = project.run(*store).json["run"]
    project.run(*store, "-pn=2", code=1)

    project.command = TRIMTAB
    project.run(*store, "-pn=2", code=1)
    for flag in ("--keep=1", "--older-than=1ms", "--max-size=1B"):
        assert "stays until a later run" in project.trimtab("gc", *store, flag).err
    project.trimtab("outputs", good, "--to", "../good")
    assert project.read("../good/m") == "1\n"
    project.run(*store, "-pn=3")
    assert good in project.trimtab("gc", *store, "--keep=1").out


@pytest.mark.parametrize("on_cluster", [False, True], ids=["local", "cluster"])
def test_nested_results_are_listed_and_found_by_their_paths(project, old, cluster, tmp_path, on_cluster):
    project.environment["KUBECONFIG"] = str(cluster.kubeconfig)
    there = ["--cluster", "-n", cluster.namespace] * on_cluster
    project.workflow('params: {text: x}\ntasks: {fit: {run: \'echo "$text" > "$TRIMTAB_RESULTS"\'}}')
    # The release left a map of over 100 characters out of a run's summary.
    maps = [{"f1": 0.8, "note": "1"}, {"f1": 0.9, "note": "x" * 99}]
    operator = serving(project, cluster) if on_cluster else contextlib.nullcontext()
    with StandIn(cluster, tmp_path / "old", project.environment, old[0]), operator:
        cluster.eventually(lambda: project.trimtab("runs", *there, code=None).code == 0)
        for each in maps:
            project.run(*there, "-p", f"text={json.dumps({'macro': each})}")

    project.command = TRIMTAB
    expected = [{f"fit.macro.{key}": value for key, value in each.items()} for each in reversed(maps)]
    for flags in ([], ["--where", "fit.macro.f1 > 0.5"]):
        found = project.trimtab("runs", "--json", *there, *flags).json["runs"]
        assert [run["results"] for run in found] == expected
    assert project.trimtab("runs", *there).out.splitlines()[0].split()[-2:] == list(expected[0])


SETTINGS_WORKFLOW = """
tasks:
  fit:
    matrix: {size: [small, large]}
    run: |
      cat base.toml "conf/$size.yaml"
      echo "$size" >> "$TRIMTAB_CHECKPOINT/seen"
      echo seen=$(cat "$TRIMTAB_CHECKPOINT/seen") >> "$TRIMTAB_RESULTS"
      test -z "${FAIL:-}"
"""


@pytest.mark.parametrize("place", ["local", "isolated", "cluster"])
def test_a_checkpoint_of_a_task_that_names_settings_files_comes_back(project, old, cluster, tmp_path, place):
    project.workflow(SETTINGS_WORKFLOW)
    for name in ("base.toml", "conf/small.yaml", "conf/large.yaml"):
        project.write(name, name)
    project.environment |= {"KUBECONFIG": str(cluster.kubeconfig), "FAIL": "yes"}
    there = ["--cluster", "-n", cluster.namespace, "--store", f"file://{tmp_path}/store"]
    flags = {"local": [], "isolated": ["--isolate"], "cluster": there}[place]

    def run(python, *more, code=0):
        operator = serving(project, cluster) if place == "cluster" else contextlib.nullcontext()
        with StandIn(cluster, tmp_path / f"pods-{code}", project.environment, python), operator:
            if place == "cluster":
                cluster.eventually(lambda: project.trimtab("runs", *there[:3], code=None).code == 0)
            return project.run(*flags, *more, code=code)

    run(old[0], code=1)
    project.command = TRIMTAB
    del project.environment["FAIL"]
    project.write("conf/large.yaml", "edited")
    seen = [task["results"]["seen"] for task in run(sys.executable, "--resume").tasks.values()]
    assert seen == ["small small", "large"]


@pytest.mark.parametrize(
    ("passes", "seen"),
    [
        (["cat a.yaml", "cat b.yaml"], "2"),
        (["cat a.yaml b.yaml", "cat a.yaml"], "2"),
        (["cat a.yaml", "cat a.yaml b.yaml", "cat a.yaml b.yaml"], "2 3"),
        (["true", "cat a.yaml", "cat a.yaml"], "2 3"),
        (["cat .conf/*.yaml"] * 2, "1 2"),
        (["bash jobs/go.sh"] * 2, "1 2"),
        (["cd .conf; echo --config=1.yaml; cd .."] * 2, "1 2"),
    ],
)
def test_a_resume_picks_the_checkpoint_that_the_release_would(project, old, passes, seen):
    for name in ("a.yaml", "b.yaml", "environment.yml", *(f".conf/{n}.yaml" for n in range(20))):
        project.write(name, name)
    project.write("jobs/go.sh", "NAME=b; cat $NAME.yaml")
    save = 'cd "$TRIMTAB_CHECKPOINT"; echo $TRIMTAB_ATTEMPT >> n; echo n=$(cat n) >> "$TRIMTAB_RESULTS"'
    for number, script in enumerate(passes, 1):
        is_last = number == len(passes)
        project.command = TRIMTAB if is_last else old
        task = {"run": f"{script}; {save}; [ $TRIMTAB_ATTEMPT = {len(passes)} ]", "inputs": []}
        project.workflow(json.dumps({"tasks": {"fit": task}}))
        result = project.run(*["--resume"] * (number > 1), code=int(not is_last))
    assert result.tasks["fit"]["results"] == {"n": seen}


@contextlib.contextmanager
def serving(project, cluster):
    started = project.start("serve", "--runner-image=trimtab:test", "--namespace", cluster.namespace)
    yield
    started.process.terminate()
    started.finish()


def test_a_schedule_and_a_cluster_run_in_flight(project, old, cluster, tmp_path):
    project.environment["KUBECONFIG"] = str(cluster.kubeconfig)
    there, store = ["-n", cluster.namespace], ["--store", f"file://{tmp_path}/store"]
    project.workflow(WORKFLOW.replace("node2", cluster.namespace))
    # Its Jobs name its image, so its runner also runs those that start after the upgrade.
    with StandIn(cluster, tmp_path / "old", project.environment, old[0]) as node:
        with serving(project, cluster):
            cluster.eventually(lambda: project.trimtab("schedule", "list", *there, code=None).code == 0)
            project.trimtab("schedule", "workflow.yaml", *there, *store)
            run = project.trimtab("run", "--cluster", *there, *store, "--detach").out.strip()
            cluster.eventually(lambda: cluster.list("batch/v1/Job", labels="trimtab.dev/task=finish"))
        project.command = TRIMTAB
        with serving(project, cluster):
            cluster.simulate_nodes(labels={"trimtab.dev/node": cluster.namespace})
            cluster.wait(KIND, run, lambda found: found["status"].get("finishedAt"))
        assert len(node.processes) == 3
    assert (
        project.trimtab("status", run, "--json", "--cluster", *there).tasks["finish"]["results"]["all"] == ALL
    )
    assert "Hello, world" in project.trimtab("logs", run, "--cluster", *there).out

    with StandIn(cluster, tmp_path / "new", project.environment), serving(project, cluster):
        later = project.trimtab("schedule", "trigger", "sample", *there).out.strip()
        cluster.wait(KIND, later, lambda found: found.get("status", {}).get("phase") == "Succeeded")
        project.trimtab("gc", "--cluster", *there, *store, "--older-than=1ms")
        cluster.eventually(lambda: not cluster.get(KIND, run))
        project.trimtab("outputs", later, "--cluster", *there, "--to", "../later")
    assert_whole(tmp_path / "later/out/1")


def test_the_release_s_workflows_are_still_valid_and_its_examples_run(project, release):
    pages = [release / "README.md", *release.glob("docs/workflows/*.md")]
    blocks = [b for page in pages for b in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())]
    files = [block for block in blocks if re.search(r"(?m)^tasks:", block)]
    assert len(files) > 5
    for text in files:
        project.workflow(text)
        before = subprocess.run([release / "venv/bin/trimtab", "validate"], cwd=project.root).returncode
        assert project.trimtab("validate", code=None).code <= before, text
    for example, flags in (
        ("rain", []),
        ("sweep", []),
        ("gate", ["--only=evaluate", "-pregistry=file:///unused"]),
    ):
        result = project.run(release / "examples/workflows" / example, *flags)
        assert result.json["state"] == "succeeded"


@pytest.mark.timeout(1200)
def test_the_release_s_example_operators_pass_their_own_tests(release):
    subprocess.run([sys.executable, "-m", "pytest", "-q", "examples/operators"], cwd=release, check=True)
