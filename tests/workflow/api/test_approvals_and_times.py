"""Answers for single instances, and the time of a resumed run, on this machine."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest
from support.in_process import command

from trimtab import Project, UserError
from trimtab.workflow.api import connect
from trimtab.workflow.core import approvals
from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.records import Record, TaskOutcome
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.spec import loading


def test_after_a_resume_an_approval_covers_only_the_instance_that_waits():
    workflow = loading.parse("tasks: {t: {run: x, approve: true, matrix: {i: 2}}}", Path("w.yaml"))
    earlier = {f"t[i={i}]": Record(name=f"t[i={i}]", task="t", state="succeeded") for i in (0, 1)}
    planner = Planner(workflow, "run", "time", earlier=earlier)
    first, second = planner.take(0), planner.take(0)
    # The runner finds that each has changed, and so must run again.
    planner.finish(first, TaskOutcome(state="waiting"), 0)
    planner.answer(approvals.waiting(TaskStates(planner.records()), "t").name, approved=True)
    planner.finish(second, TaskOutcome(state="waiting"), 0)
    again = planner.take(0)
    assert (again.name, again.approved, planner.take(0)) == ("t[i=0]", True, None)
    assert planner.waiting == {"t": 1}


def test_instances_are_answered_one_by_one_and_a_resumed_run_counts_every_pass(project):
    project.workflow("""
        tasks:
          list: {run: 'echo to=3 > "$TRIMTAB_RESULTS"'}
          ship: {approve: true, matrix: {to: "${list.to}"}, run: echo $to >> shipped}
          tell: {approve: true, needs: [ship], run: "true"}
          after: {needs: [tell], run: "true"}
    """)
    with mock.patch.dict(os.environ, project.environment, clear=True):
        run = Project(project.root).submit()
        run.approve("ship[to=1]")
        with pytest.raises(UserError, match=r"ship\[to=1\] is \w+, not waiting"):
            connect(project.root).approve(run.name, "ship[to=1]")
        said = command(project, "approve", "ship", "--decline").out
        assert said == f"Declined all 2 waiting instances of ship in {run.name}.\n"
        run.decline("tell")
        states = " ".join(run.wait().tasks.values())
        assert states == "succeeded skipped succeeded skipped skipped skipped"
        assert (run.outputs_folder / "shipped").read_text() == "1\n"

        # A second pass of 1,000 s that crashed, a day after the first.
        first = run.row()["seconds"]
        journal = project / f".trimtab/runs/{run.name}/journal.jsonl"
        lines = [{"at": 86_400, "node": "here"}, "start", {"at": 87_400}]
        journal.write_text(journal.read_text() + "".join(f"{json.dumps(line)}\n" for line in lines))
        project.workflow("tasks: {list: {run: 'true'}}")
        seconds = run.resume().row()["seconds"]
    assert 1000 < seconds < 1000 + first + 300
    assert command(project, "runs", "--json").json["runs"][0]["seconds"] == seconds
    assert f"succeeded in {round(seconds) // 60}m" in command(project, "status").out
