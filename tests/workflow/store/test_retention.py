"""Which runs gc keeps."""

import pytest

from trimtab.workflow.store.gc import retention
from trimtab.workflow.store.gc.retention import Candidate, Policy

# A success of all tasks, a failure, an unknown outcome, and a run that is still going.
OUTCOMES = {"+": (False, True), "-": (False, False), "?": (False, None), "*": (True, None)}


def kept(runs, **policy):
    """`runs` is newest first, and "a2-" is run 2 of workflow a, which failed and is 2 seconds old.

    Each run needs 10 bytes of its own, and 100 that all runs of its workflow share.
    """
    candidates = []
    for run in runs.split():
        pinned, succeeded = OUTCOMES[run[2]]
        candidates.append(Candidate(run[:2], run[0], int(run[1]), pinned=pinned, succeeded=succeeded))
    chosen = retention.choose(iter(candidates), Policy(**policy), lambda run: {run: 10, run[0]: 100})
    return " ".join(sorted(chosen))


def test_keep_counts_each_workflow_s_runs_that_have_ended():
    assert kept("a1- b2- a3- a4- b5- b6-", keep=2) == "a1 a3 b2 b5"
    assert kept("a1* a2- a3- a4*", keep=1) == "a1 a2 a4"


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ("a1- a2+ a3+ b4+", "a2 b4"),
        ("a1? a2+", "a2"),
        ("a1- a2? a3?", "a2"),
        ("a1* a2? a3?", "a1 a2"),
        ("a1- a2-", ""),
    ],
)
def test_the_newest_success_stays_or_else_the_newest_run_that_may_have_been_one(runs, expected):
    assert kept(runs) == expected


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"older_than": 3}, "a1 a2"),
        ({"older_than": 0, "keep": 1}, "a1 b3"),
        ({"max_size": 119}, "a1"),
        ({"max_size": 120}, "a1 a2"),
        # a4 would fit, but no run outlives a newer one.
        ({"max_size": 130}, "a1 a2"),
        ({"max_size": 240}, "a1 a2 a4 b3"),
        ({"max_size": 230, "keep": 1}, "a1 a2 b3"),
        ({"max_size": 0, "keep": 1}, "a1 b3"),
        ({"max_size": 240, "older_than": 3}, "a1 a2"),
        ({"max_size": 110, "older_than": 3}, "a1"),
    ],
)
def test_other_runs_stay_while_they_are_within_every_limit_and_shared_files_count_once(policy, expected):
    assert kept("a1- a2- b3- a4-", **policy) == expected


def test_a_run_of_only_some_tasks_is_not_known_to_be_a_success():
    outcomes = [retention.success(state, only) for state in ("succeeded", "failed") for only in ([], ["t"])]
    assert outcomes == [True, None, False, False]
