"""What the planner gives a task, and what it records of one, case by case."""

import json
from pathlib import Path

import msgspec
import pytest

from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.records import Artifact, Record, TaskOutcome
from trimtab.workflow.spec import limits, loading


def plan(tasks, final="", only=(), earlier=()):
    """`tasks` and `final` are the insides of YAML maps. `earlier` is the records from before a resume."""
    workflow = loading.parse(f"tasks: {{{tasks}}}\nfinally: {{{final}}}", Path("w.yaml"))
    return Planner(workflow, "the-run", "the-time", only, {record.name: record for record in earlier})


def ended(state="succeeded", outputs=(), stamp=None, key=None, **results):
    return TaskOutcome(
        state=state,
        stamp=stamp,
        key=key,
        outputs={path: Artifact(path, 1) for path in outputs},
        results={name: msgspec.Raw(json.dumps(value).encode()) for name, value in results.items()},
    )


def then(planner, *outcomes):
    """Ends the next instances with these outcomes, and returns the one that starts after them."""
    for outcome in outcomes:
        planner.finish(planner.take(0), outcome, 0)
    return planner.take(0)


def fields(planner, *names):
    return {record.name: tuple(getattr(record, name) for name in names) for record in planner.records()}


def reasons(planner):
    return {record.name: f"{record.state}: {record.reason}" for record in planner.records() if record.reason}


def test_a_task_gets_its_values_and_paths():
    planner = plan("""
        a: {run: x},
        b: {run: 'x ${a.r} ${a.state}', matrix: {n: [cached]}, inputs: [in/$n], outputs: ['out/$n/${a.r}']}
    """)
    part = then(planner, ended("cached", r="best"))
    assert (part.run, part.scheduled_time, part.approved) == ("the-run", "the-time", True)
    assert part.values == {"n": "cached", "a.r": "best", "a.state": "succeeded"}
    assert [file.path for file in (*part.inputs, *part.outputs)] == ["in/cached", "out/cached/best"]
    assert planner.groups["b"].claimed == {"out/cached/best"}


def test_a_matrix_s_results_reach_a_later_task_as_a_list_and_as_upstream():
    planner = plan("a: {run: x, matrix: {n: 3}, allow_failure: true}, b: {run: 'x ${a.r} ${a.state}'}")
    part = then(planner, ended("cached", r="x"), ended("failed"), ended(r=1.5))
    assert part.values == {"a.r": '["x",null,1.5]', "a.state": "failed"}
    assert json.loads(bytes(part.upstream)) == {
        "a[n=0]": {"task": "a", "state": "succeeded", "matrix": {"n": "0"}, "results": {"r": "x"}},
        "a[n=1]": {"task": "a", "state": "failed", "matrix": {"n": "1"}, "results": {}},
        "a[n=2]": {"task": "a", "state": "succeeded", "matrix": {"n": "2"}, "results": {"r": 1.5}},
    }


@pytest.mark.parametrize(
    ("states", "combined"),
    [("succeeded cached", "succeeded"), ("cached cached", "cached"), ("failed cancelled", "cancelled")],
)
def test_a_matrix_is_cached_only_if_no_instance_ran_and_cancelled_if_any_was(states, combined):
    then(planner := plan("a: {run: x, matrix: {n: 3}, when: $n < 2}"), *map(ended, states.split()))
    assert planner.scope({})["a.state"] == combined
    assert planner.state == ("cancelled" if combined == "cancelled" else "succeeded")


def test_a_need_s_stamp_follows_each_instance_and_is_cached_only_if_all_that_ran_are():
    def stamp(*outcomes):
        tasks = "a: {run: x, matrix: {n: 3}, when: $n < 2, allow_failure: true}, b: {run: x, needs: [a]}"
        return then(plan(tasks), *outcomes).needs["a"]

    one, two = ended(stamp="1", key="k"), ended(stamp="2", key="k")
    assert stamp(one, one) == stamp(one, ended("cached", stamp="1", key="k")) != stamp(one, two)
    assert stamp(one, ended("failed")) != stamp(one, ended())
    assert stamp(one, two).cached and not stamp(one, ended(stamp="2")).cached


@pytest.mark.parametrize(
    ("path", "read"),
    [("m/1", "1"), ("m/1/file", "1"), ("m", "0 1 10"), ("m/0*", "0"), ("m/1*/file", "1 10"), ("*/0", "0")],
)
def test_a_task_gets_just_the_outputs_that_its_input_reads(path, read):
    planner = plan(
        f"a: {{run: x, matrix: {{n: [10, 1, 0]}}, outputs: [m/$n]}}, b: {{run: x, inputs: ['{path}']}}"
    )
    part = then(planner, *(ended(outputs=[f"m/{n}"]) for n in (10, 1, 0)))
    assert part.artifacts == {f"m/{n}": Artifact(f"m/{n}", 1) for n in read.split()} and not part.optional


def test_an_input_may_be_missing_only_if_a_task_that_writes_it_did_not_succeed():
    tasks = """
        a: {run: x, outputs: [a]},
        b: {run: x, outputs: [b/$n], matrix: {n: 2}, allow_failure: true},
        c: {run: x, outputs: [c/$n], matrix: {n: 0}},
        d: {run: x, inputs: [a, b, c, own]}
    """
    part = then(plan(tasks), ended(outputs=["a"]), ended(outputs=["b/0"]), ended("failed"))
    assert (part.optional, set(part.artifacts)) == (("b", "c"), {"a", "b/0"})


def test_to_a_final_task_a_task_that_only_left_out_was_skipped():
    final = "f: {run: x, inputs: [a], when: '${a.state} == skipped or ${a.r} > 1'}"
    part = then(plan("a: {run: x, outputs: [a]}, b: {run: x}", final, only=["b"]), ended())
    assert (part.values["a.state"], part.optional, part.artifacts) == ("skipped", ("a",), {})


def test_an_outcome_that_is_in_the_store_is_left_for_the_pod_to_read():
    part = then(plan("a: {run: x}, b: {run: 'x ${a.r}'}"), TaskOutcome(state="succeeded", spilled="digest"))
    assert (part.name, part.values) == ("b", {})


def test_a_task_that_does_not_run_says_why():
    planner = plan("""
        broken: {run: x},
        after: {run: x, needs: [broken]},
        later: {run: x, needs: [after]},
        never: {run: x, when: 1 == 2},
        some: {run: x, matrix: {n: 1}, when: $n == 1},
        ask: {run: x, approve: true}
    """)
    planner.answer("ask", approved=False)
    assert then(planner, TaskOutcome(state="failed", reason="exit code 1")) is None
    assert reasons(planner) == {
        "broken": "failed: exit code 1",
        "after": "skipped: it needs broken, which failed",
        "later": "skipped: it needs after, which was skipped",
        "never": 'skipped: "when" is false: 1 == 2',
        "some[n=0]": 'skipped: "when" is false: $n == 1',
        "ask": "skipped: it was not approved",
    }


@pytest.mark.parametrize(
    ("use", "outcome", "words"),
    [
        ("env: {E: '${a.loss}'}", ended(los=1), 'a reported no result "loss". Did you mean "los"?'),
        ("when: '${a.loss} < 1'", ended(), 'It must write "loss=..." to "$TRIMTAB_RESULTS".'),
        ("when: '${a.loss} < 1'", ended("failed"), "${a.loss} has no value, because a ended as failed"),
        ("env: {E: '${a.r}'}", ended(r="\0"), "${a.r} holds a NUL character"),
        ("matrix: {n: '${a.r}'}", ended(r="many"), '${a.r} is "many"'),
        ("outputs: ['${a.r}']", ended(r="model"), '"model" of b is also written by a'),
    ],
)
def test_a_result_that_cannot_be_used_fails_the_task_that_mentions_it(use, outcome, words):
    planner = plan(f"a: {{run: x, outputs: [model], allow_failure: true}}, b: {{run: x, {use}}}")
    assert then(planner, outcome) is None and planner.state == "failed"
    assert reasons(planner)["b"].startswith("failed: ") and words in reasons(planner)["b"]


def test_a_matrix_from_a_result_is_reported_as_its_instances_or_as_empty():
    tasks = "a: {run: x}, b: {run: x, matrix: {m: [x], n: '${a.r}'}}"
    then(planner := plan(tasks), ended(r=2))
    assert [record.name for record in planner.changes()] == ["a", "b[m=x,n=0]", "b[m=x,n=1]"]
    then(planner := plan(tasks), ended(r=[]))
    last = planner.changes()[-1]
    assert (last.name, last.state, last.reason) == ("b", "succeeded", "its matrix is empty")
    assert planner.state == "succeeded"


@pytest.mark.parametrize(("limit", "state"), [(7, "running"), (6, "failed")])
def test_the_limit_on_instances_counts_every_matrix_of_the_run(monkeypatch, limit, state):
    planner = plan("""
        a: {run: x}, b: {run: x, matrix: {n: '${a.r}'}}, c: {run: x, needs: [b], matrix: {n: '${a.r}'}}
    """)
    monkeypatch.setattr(limits, "INSTANCES", limit)
    then(planner, ended(r=3), ended(), ended(), ended())
    assert planner.state == state


def test_only_runs_just_the_instances_that_it_names():
    tasks = "a: {run: x}, b: {run: x, matrix: {n: '${a.r}'}}"
    assert then(planner := plan(tasks, only=["b[n=1]"]), ended(r=3)).name == "b[n=1]"
    assert [record.name for record in planner.records()] == ["a", "b[n=1]"]
    assert then(planner := plan(tasks, only=["b[n=1]"]), ended(r=1)) is None
    assert 'there is no instance "b[n=1]"' in reasons(planner)["b"]


def test_a_condition_may_mention_a_result_twice():
    assert then(plan("a: {run: x}, b: {run: x, when: '${a.r} > 0 and ${a.r} < 2'}"), ended(r=1)).name == "b"


def test_a_task_that_becomes_ready_is_not_reported_again():
    planner = plan("a: {run: x}, b: {run: x, needs: [a]}")
    planner.changes()
    planner.finish(planner.take(0), ended(), 0)
    assert [record.name for record in planner.changes()] == ["a"]


def test_the_task_that_needs_the_most_gpus_starts_first():
    assert plan("small: {run: x}, big: {run: x, resources: {gpu: 2}}").take(0, gpus=2).name == "big"


def test_a_retry_counts_as_an_attempt_and_a_cache_hit_does_not():
    planner = plan("t: {run: x, retries: 1}")
    planner.finish(first := planner.take(0), TaskOutcome(state="failed", reason="exit code 1"), 0)
    second = planner.take(5)
    assert (first.is_retry, second.is_retry) == (False, True)
    assert fields(planner, "state", "attempts", "started", "reason") == {"t": ("running", 2, 5, None)}
    planner.finish(second, ended("cached"), 6)
    assert fields(planner, "state", "attempts") == {"t": ("cached", 1)}


def test_a_resume_offers_each_earlier_success_but_that_of_a_final_task():
    good, bad, final = (
        Record(name=name, task=name, state=state, attempts=2, stamp=name)
        for name, state in (("good", "succeeded"), ("bad", "failed"), ("f", "succeeded"))
    )
    planner = plan("good: {run: x}, bad: {run: x}", "f: {run: x}", earlier=[good, bad, final])
    planner.finish(kept := planner.take(0), good, 0)
    planner.finish(repeated := planner.take(0), ended(), 0)
    offered = [(part.earlier, part.attempt) for part in (kept, repeated, planner.take(0))]
    assert offered == [(good, 3), (None, 3), (None, 3)] and next(planner.records()) == good


def resumed_after_approval():
    earlier = Record(name="t", task="t", state="succeeded", attempts=1)
    planner = plan("t: {run: x, approve: true}", earlier=[earlier])
    return planner, planner.take(0)


def test_after_a_resume_a_task_that_has_changed_needs_approval_again():
    planner, part = resumed_after_approval()
    assert not part.approved and not planner.waiting
    planner.finish(part, TaskOutcome(state="waiting"), 0)
    assert planner.take(0) is None and list(planner.waiting) == ["t"]
    assert fields(planner, "state", "attempts") == {"t": ("waiting", 1)}
    planner.answer("t", approved=True)
    assert fields(planner, "state") == {"t": ("pending",)} and planner.take(0).approved


def test_a_cancel_ends_what_waits_or_would_be_retried_and_lets_a_running_task_succeed():
    planner = plan("""
        fails: {run: x, retries: 1}, succeeds: {run: x},
        queued: {run: x}, ask: {run: x, approve: true}, later: {run: x, needs: [succeeds]}
    """)
    fails, succeeds = planner.take(0), planner.take(0)
    planner.cancel()
    planner.finish(fails, ended("failed"), 0)
    planner.finish(succeeds, ended(), 0)
    cancelled = dict.fromkeys(("fails", "queued", "ask", "later"), ("cancelled",))
    assert fields(planner, "state") == cancelled | {"succeeds": ("succeeded",)}
    planner, part = resumed_after_approval()
    planner.cancel()
    planner.finish(part, TaskOutcome(state="waiting"), 0)
    assert fields(planner, "state") == {"t": ("cancelled",)}
