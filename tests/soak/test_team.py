"""Runs of two checkouts share a store while `gc` cleans it. Each gives what a run with no cache gives."""

import contextlib
import json
import random
import shutil
import time
from collections import Counter

import psutil
import pytest
from support.project import Project, eventually
from support.random_project import RandomProject
from support.s3 import url_of

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.timeout(1200), pytest.mark.long]
MORE_TASKS = {
    "packaged": {
        "python": "requirements.txt",
        "run": "(beta; cat out/t1) > out/packaged",
        "inputs": ["out/t1"],
    },
    "group": {
        "nodes": 2,
        "run": "mkdir ranks; (cat out/t2; cat conf/* || true) > ranks/$RANK 2> /dev/null",
        "inputs": ["out/t2"],
        "outputs": ["ranks"],
    },
    "joined": {"run": "cat ranks/0 ranks/1 > out/joined", "inputs": ["ranks"]},
}


def extend(project, made):
    workflow = json.loads(project.read("workflow.yaml"))
    workflow["tasks"] |= {name: {"outputs": [f"out/{name}"], **task} for name, task in MORE_TASKS.items()}
    project.workflow(json.dumps({"name": "team", **workflow}))
    made.names += ["packaged", "joined"]


def copy_sources(project, target):
    kept = (".trimtab", "out", "ranks")
    for path in (path for path in target.root.iterdir() if path.name not in kept):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    ignored = shutil.ignore_patterns(*kept, "__pycache__")
    shutil.copytree(project.root, target.root, ignore=ignored, dirs_exist_ok=True)


@pytest.fixture
def reader(project, tmp_path):
    with Project(tmp_path / "reader") as made:
        made.environment = project.environment
        yield made


def succeeded(reader, store):
    runs = reader.trimtab("runs", "--json", *store).json["runs"]
    return [run["run"] for run in runs if run["state"] == "succeeded"]


def processes_in(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process.cmdline()] * process.cwd().startswith(str(folder))
    return found


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_runs_beside_gc_give_what_no_cache_gives(
    project, other_project, reader, index, request, tmp_path, soak, seed, kind
):
    dice, counts, began = random.Random(f"{seed} {kind}"), Counter(), time.monotonic()
    url = url_of(request.getfixturevalue("bucket")) if kind == "s3" else f"file://{tmp_path}/store"
    store, made, tagged = ["--store", url], RandomProject(project, dice.random(), only_the_folder=True), {}
    extend(project, made)
    index.add("beta", "2")
    for number in range(15 if soak else 3):
        made.edit()
        project.write("requirements.txt", f"beta=={dice.choice('112')}")
        copy_sources(project, other_project)
        with Project(tmp_path / f"lone{number}") as lone:
            lone.environment = project.environment
            copy_sources(project, lone)
            lone.run("--no-cache")
        expected = made.outputs(lone.root)

        runs = [(each, each.start("run", "--json", *store)) for each in (project, project, other_project)]
        if dice.random() < 0.3:
            time.sleep(dice.uniform(0, 2))
            runs.pop()[1].process.kill()
            counts["kills"] += 1
        while number and any(started.process.poll() is None for _, started in runs):
            project.trimtab("gc", *store, "--keep=1")
            counts["gc"] += 1
        for each, started in runs:
            result = started.finish()
            assert made.outputs(result.json.get("outputs_folder") or each.root) == expected, result
            counts.update(result.states.values())

        # A teammate with none of the files must be able to fetch what gc has kept.
        newest = succeeded(reader, store)[0]
        if dice.random() < 0.3:
            reader.trimtab("tag", newest, f"round-{number}", *store)
            tagged[newest] = expected
        for name, outputs in (tagged | {newest: expected}).items():
            reader.trimtab("outputs", name, *store, "--to", f"{number}/{name}")
            assert made.outputs(reader / f"{number}/{name}") == outputs

    project.trimtab("gc", *store, "--keep=1")
    assert len(set(succeeded(reader, store)).difference(tagged)) <= 2
    for each in (project, other_project):
        each.run(*store)
        assert not list(each.root.glob(".trimtab/tmp/*"))
        # What a killed run was writing to its history is for gc to remove.
        assert not [path for path in each.root.rglob(".trimtab-partial-*") if ".trimtab" not in path.parts]
        each.trimtab("gc")
        assert not list(each.root.rglob(".trimtab-partial-*"))
    eventually(lambda: not processes_in(tmp_path))
    assert counts["cached"] and counts["succeeded"] and counts["gc"]
    print(f"\nA team on a {kind} store: {dict(counts)}; {time.monotonic() - began:.0f} s")
