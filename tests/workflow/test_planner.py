import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.workflow.board import Board
from trimtab.workflow.planner import Planner
from trimtab.workflow.records import UNFINISHED, Outcome
from trimtab.workflow.spec.model import Task, Workflow


def plan(*tasks):
    return Planner(Workflow(name="w", tasks={task.name: task for task in tasks}), "run", "time")


@st.composite
def graphs(draw):
    count = draw(st.integers(1, 8))
    first_final = draw(st.integers(1, count))
    return [
        Task(
            name=f"t{n}",
            final=n >= first_final,
            needs=tuple(f"t{need}" for need in draw(st.sets(st.integers(0, n - 1), max_size=3))) if n else (),
            matrix=draw(st.sampled_from([{}, {}, {"i": ()}, {"i": ("a", "b", "c")}])),
            parallel=draw(st.sampled_from([None, 1, 2])),
            retries=draw(st.integers(0, 1)),
            allow_failure=draw(st.booleans()),
            approve=draw(st.booleans()),
        )
        for n in range(count)
    ]


@given(graphs(), st.randoms(use_true_random=False))
def test_any_run_ends_in_order_within_its_caps(tasks, random):
    planner, board, running, now = plan(*tasks), Board(), [], 0
    while planner.state == "running":
        now += 100
        assert now < 100_000, "the run is stuck"
        while part := planner.take(now):
            board.update(planner.changes())
            task = part.task
            before = {*task.needs, *(other.name for other in tasks if task.final and not other.final)}
            assert not [r for r in board.records() if r.task in before and r.state in UNFINISHED]
            running.append(part)
            assert sum(other.task is task for other in running) <= (task.parallel or 3)
            assert part.attempt <= task.retries + 1 and part.approved
        if random.random() > 0.95:
            planner.cancel()
        for name in list(planner.waiting):
            planner.answer(name, approved=random.random() < 0.8)
        if running:
            part = running.pop(random.randrange(len(running)))
            planner.finish(part, Outcome(state=random.choice(["succeeded", "succeeded", "failed"])), now)
    board.update(planner.changes())
    assert not running and not any(board.counts[state] for state in UNFINISHED)
    fatal = {task.name for task in tasks if not task.allow_failure}
    if planner.state != "cancelled":
        assert (planner.state == "failed") == any(
            r.state == "failed" and r.task in fatal for r in board.records()
        )


def test_retries_back_off_up_to_a_minute():
    planner, now, waits = plan(Task(name="t", retries=8)), 0, []
    while part := planner.take(now):
        planner.finish(part, Outcome(state="failed"), now)
        if planner.next_retry:
            assert planner.take(planner.next_retry - 0.01) is None
            waits.append(planner.next_retry - now)
            now = planner.next_retry
    assert (waits, planner.state) == ([1, 2, 4, 8, 16, 32, 60, 60], "failed")


def test_a_task_that_waits_for_a_gpu_holds_up_no_other():
    planner = plan(Task(name="big", resources={"gpu": "2"}), Task(name="small"))
    assert planner.take(0, gpus=1).name == "small"
    assert planner.take(0, gpus=1) is None
    assert planner.take(0, gpus=2).name == "big"


@pytest.mark.parametrize("first", ["failed", "succeeded"])
def test_a_long_chain_needs_no_deep_stack(first):
    planner = plan(*(Task(name=f"t{n}", needs=(f"t{n - 1}",) if n else ()) for n in range(5000)))
    while part := planner.take(0):
        planner.finish(part, Outcome(state=first), 0)
    assert planner.state == first
