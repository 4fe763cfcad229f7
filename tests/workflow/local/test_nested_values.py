"""Nested params and results, from the command line and from Python."""

import json

import numpy
import pytest
from support.in_process import command

from trimtab import Project
from trimtab.errors import UserError
from trimtab.workflow.api import param_text

WORKFLOW = """
    params: params.yaml
    tasks:
      prepare: {inputs: [], run: 'echo seed=${data.seed} > "$TRIMTAB_RESULTS"'}
      train:
        inputs: []
        run: |
          echo "{\\"used\\": $train}" > "$TRIMTAB_RESULTS"
      check: {run: 'test ${train.used.hidden} = ${train.hidden} -a -e ok'}
"""


def test_a_changed_key_reruns_only_its_tasks_and_a_resume_keeps_the_others(project):
    project.write("params.yaml", "data: {seed: 1}\ntrain: {hidden: 8, lr: 0.5, layers: [1]}")
    project.write("wide.json", '{"train": {"hidden": 64, "lr": 0.2}}')
    project.workflow(WORKFLOW)
    first = project.run("--params", "wide.json", "-p", "train.lr=0.10", code=1)
    assert first.tasks["train"]["results"] == {"used": {"hidden": 64, "lr": 0.1, "layers": [1]}}
    project.write("ok", "")
    (project / "wide.json").unlink()
    project.run("--resume", "-p", "train={layers: [2, 3]}")
    here = Project(project.root)
    row = here.runs()[0].row()
    assert (row["params.train.lr"], row["results.train.used.hidden"]) == ("0.10", 64)
    assert row["results.train.used.layers"] == [2, 3]

    run = here.run({"train": {"lr": numpy.float32(0.1), "layers": numpy.arange(2)}, "train.hidden": 16})
    assert run.tasks == {"prepare": "cached", "train": "succeeded", "check": "succeeded"}
    assert run.params == {"data.seed": "1", "train.hidden": "16", "train.lr": "0.1", "train.layers": "[0, 1]"}


def test_the_commands_that_run_nothing_take_a_file_of_params(project):
    project.workflow("""
        params: {grid: {configs: [{name: a}], on: false}}
        tasks: {t: {matrix: {c: "${grid.configs}"}, when: "${grid.on} and ${c.name} != b", run: x}}
    """)
    project.write("good.yaml", "grid: {on: true, configs: [{name: b}, {name: c}]}")
    printed = command(project, "split", "--params", "good.yaml").out
    assert "t[c.name=c]" in printed and "t[c.name=b]" not in printed
    project.write("bad.yaml", "grid:\n  config: []")
    for name in ("validate", "graph", "split"):
        with pytest.raises(UserError, match=r'bad\.yaml:2:3: .* Did you mean "grid\.configs"'):
            command(project, name, "--params", "bad.yaml")
    with pytest.raises(UserError, match="-p lr=1"):
        command(project, "validate", "--params", "lr=1")


def test_a_narrow_float_is_written_with_the_digits_that_it_was_typed_with():
    assert param_text.of("lr", numpy.float32(0.1)) == "0.1"
    assert param_text.of("m", {"a": numpy.array([[3e-4, 65504]], "float16")}) == '{"a": [[0.0003, 65500.0]]}'
    assert param_text.of("m.depth", None) == "null"
    for value in numpy.random.default_rng(0).lognormal(0, 9, 200).astype("float32"):
        assert numpy.float32(json.loads(param_text.of("x", value))) == value


def test_a_task_that_reads_the_file_of_a_changed_param_is_named_also_when_it_is_cached(project):
    project.write("params.yaml", "train: {lr: 0.1}")
    project.workflow("""
        params: params.yaml
        tasks:
          show: {inputs: [], run: 'cat params.yaml; echo "${train.lr}"'}
          fit: {inputs: [], run: cat params.yaml}
    """)
    for state in ("succeeded", "cached"):
        done = project.run("-ptrain.lr=0.9")
        [warning] = (line for line in done.err.splitlines() if "warning" in line)
        assert done.states["fit"] == state and "fit" in warning and "this run's value of train.lr" in warning
    assert "warning" not in project.run().err
