"""Whatever is edited, a run gives what a run with no cache gives."""

import shutil
from collections import Counter

import pytest
from support.in_process import command
from support.project import Project
from support.random_project import RandomProject
from support.rounds import ROUNDS

from trimtab.workflow.runner.observe import tracers


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_a_random_project_always_gets_what_no_cache_gets(project, tmp_path, seed):
    made, states = RandomProject(project, seed), Counter()
    for step in range(12):
        foreseen = command(project, "run", "--json", "--dry-run").states
        ran = command(project, "run", "--json").states
        assert all(ran[name] == "cached" for name, state in foreseen.items() if state == "cached")
        states.update(ran.values())
        # In a copy with no history and no bytecode, so that it refreshes none of the entries under test.
        with Project(tmp_path / f"copy{step}") as copy:
            ignored = shutil.ignore_patterns(".trimtab", "__pycache__", "out")
            shutil.copytree(project.root, copy.root, ignore=ignored, dirs_exist_ok=True)
            copy.environment = project.environment
            command(copy, "run", "--no-cache")
        assert made.outputs() == made.outputs(copy.root)
        made.edit()
    assert states["cached"] and states["succeeded"] > len(made.names)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_so_does_one_that_is_not_observed_and_reads_outputs_out_of_order(
    project, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(tracers, "_why_unavailable", lambda: "reads cannot be observed in this test")
    made, states = RandomProject(project, seed, unordered_reads=True), Counter()
    for step in range(7):
        # One task at a time, from the same outputs, so that both runs have only one right result.
        with Project(tmp_path / f"copy{step}") as copy:
            ignored = shutil.ignore_patterns(".trimtab", "__pycache__")
            shutil.copytree(project.root, copy.root, ignore=ignored, dirs_exist_ok=True)
            copy.environment = project.environment
            command(copy, "run", "--no-cache", "--jobs=1")
        states.update(command(project, "run", "--json", "--jobs=1").states.values())
        assert made.outputs() == made.outputs(copy.root)
        if step == 3:
            made.edit()
            project.write("notes.txt", "edited")
    assert states["cached"]
