from trimtab.workflow.cluster.client import resume
from trimtab.workflow.cluster.client.reader import ClusterRun
from trimtab.workflow.cluster.journal import Entry
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.core.records import TaskOutcome

FILE = """
tasks:
  unwanted: {when: 1 > 2, run: x}
  rejoin: {when: "${unwanted.state} == skipped", run: x}
  trial: {matrix: {i: 2}, allow_failure: true, run: x}
  pick: {needs: [trial], run: x}
finally:
  tidy: {run: x}
"""


def finish(replay, failing=None):
    """The attempt that each instance made."""
    attempts = {}
    while replay.launches:
        name, launch = next(iter(replay.launches.items()))
        attempts[name] = launch.part.attempt
        outcome = TaskOutcome(state="failed" if name == failing else "succeeded")
        replay.apply(Entry(at=0, instance=name, outcome=outcome))
    return attempts


def test_a_resume_runs_what_failed_what_needs_that_and_finally():
    run = {
        "apiVersion": "trimtab.dev/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": "sweep-bcdfg", "namespace": "default", "uid": "1"},
        "spec": {"workflow": FILE},
        "status": {"phase": "Failed"},
    }
    earlier = ClusterRun(None, Workflow.from_object(run))
    assert len(finish(earlier.replay, failing="trial[i=1]")) == 5
    resumed = Replay(Workflow.from_object(resume.manifest(earlier)))
    assert finish(resumed) == {"trial[i=1]": 2, "pick": 2, "tidy": 2}
    assert resumed.origin.run == "sweep-bcdfg" != resumed.name
