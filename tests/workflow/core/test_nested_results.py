"""Results that are maps, named by their paths."""

import json
from pathlib import Path

import msgspec
import pytest

from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.records import Record, Results, Summary, TaskOutcome
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.pod import termination_message
from trimtab.workflow.runner import results
from trimtab.workflow.runner.cache.lookup import check_steering
from trimtab.workflow.spec import loading, nested
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.store import Store

REPORT = '{"0":{"recall":0.50},"accuracy":0.9,"macro avg":{"f1-score":0.80,"state":"cached"},"top":[{"k":3}]}'


def ended(text):
    return TaskOutcome(state="succeeded", results=msgspec.json.decode(text, type=Results))


def after(text, *outcomes):
    """The planner and its next part, once the first instances have ended so."""
    planner = Planner(loading.parse(text, Path("w.yaml")), "run", "time")
    for outcome in outcomes:
        planner.finish(planner.take(0), outcome, 0)
    return planner, planner.take(0)


def test_a_path_names_a_value_as_it_was_written():
    text = """
        tasks:
          e: {run: x}
          u:
            when: ${e.macro avg.f1-score} >= 0.8 and ${e.macro avg.state} != gone
            run: x ${e.0.recall} ${e.0} ${e.top.0.k}
    """
    assert after(text, ended(REPORT))[1].values == {
        "e.0.recall": "0.50",
        "e.0": '{"recall":0.50}',
        "e.top.0.k": "3",
        "e.macro avg.f1-score": "0.80",
        "e.macro avg.state": "cached",
    }


def test_a_short_line_starts_with_the_results_that_are_in_no_map():
    shown = nested.first_texts(ended(REPORT).results, 3)
    assert list(shown.items()) == [("accuracy", "0.9"), ("top", '[{"k":3}]'), ("0.recall", "0.50")]


def test_a_key_with_a_dot_wins_over_a_path_in_a_script_and_in_a_column():
    outcome = ended('{"a":{"b":1,"0.5":{"c":3}},"a.b":2}')
    planner, part = after("tasks: {e: {run: x}, u: {run: 'x ${e.a.b} ${e.a.0.5.c}'}}", outcome)
    assert part.values == dict(TaskStates(planner.records()).results()) == {"e.a.b": "2", "e.a.0.5.c": "3"}


def test_across_a_matrix_a_path_is_a_list():
    text = "tasks: {e: {matrix: {i: 3}, allow_failure: true, run: x}, u: {run: 'x ${e.0.recall}'}}"
    _, part = after(text, ended(REPORT), TaskOutcome(state="failed"), ended('{"0":{"recall":1}}'))
    assert part.values == {"e.0.recall": "[0.50,null,1]"}


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (
            "run: 'x ${e.macro.f1}'",
            'Did you mean "macro avg"? e has the keys "0", "accuracy", "macro avg", "top".',
        ),
        ("run: 'x ${e.macro avg.f1}'", 'e.macro avg has the keys "f1-score", "state".'),
        (
            "run: 'x ${c.j}', matrix: {c: '${e.top}'}",
            '${c.j} has no value where c is "{"k":3}". c has the key "k"',
        ),
        ("run: 'x ${e.accuracy}', needs: [e]", 'is "1" as a key of e, and "0.9" as a result of task e'),
    ],
)
def test_a_path_with_no_value_or_with_two_fails_the_task(task, reason):
    planner, part = after(
        f"params: {{e: {{accuracy: 1}}}}\ntasks: {{e: {{run: x}}, u: {{{task}}}}}", ended(REPORT)
    )
    assert part is None and reason in list(planner.records())[-1].reason


def test_maps_from_a_result_are_unpacked_only_for_a_task_that_mentions_a_key():
    text = "tasks: {e: {run: x}, u: {matrix: {%s: '${e.top}'}, run: 'x %s'}}"
    _, part = after(text % ("c", "${c.k}"), ended(REPORT))
    assert (part.name, part.values) == ("u[c.k=3]", {"c": '{"k":3}', "c.k": "3"})
    _, part = after(text % ("e", "${e.accuracy}"), ended(REPORT))
    assert (part.name, part.values) == (r'u[e="{\"k\":3}"]', {"e": '{"k":3}', "e.accuracy": "0.9"})


def test_only_the_mentioned_part_of_a_large_map_must_fit_in_a_pod_s_report(tmp_path):
    text = "tasks: {e: {run: x}, u: {when: '${e.all.7.f1} == 7', outputs: ['o/${e.all.8.f1}'], run: x}}"
    outcome = ended(json.dumps({"all": {n: {"f1": n} for n in range(1000)}}))
    steering = loading.parse(text, Path("w.yaml")).tasks["e"].steering
    check_steering(outcome.results, steering)
    with pytest.raises(BadValue, match="3 KB"):
        check_steering(ended(json.dumps({"a": {"b": "x" * 4000}})).results, ["a.b"])
    message = termination_message.encode(outcome, 4096, steering, Store.at(f"file://{tmp_path}"))
    planner, part = after(text, msgspec.json.decode(message, type=TaskOutcome))
    assert part.name == "u" and planner.groups["u"].claimed == {"o/8"}
    assert summary_of(*planner.records()).more_results


def summary_of(*records):
    summary = Summary(run="r", workflow="w", file="", started=0)
    TaskStates(records).summarise(summary)
    return summary


def record(task, text, **more):
    return Record(**{"name": task} | more, task=task, state="succeeded", results=ended(text).results)


def test_a_summary_keeps_the_least_nested_results_and_says_what_it_lacks():
    whole = summary_of(record("e", REPORT))
    assert whole.results["e.macro avg.f1-score"] == "0.80" and whole.results["e.top"] == '[{"k":3}]'
    assert set(whole.results) - set(whole.non_strings) == {"e.macro avg.state"}
    assert not (whole.more_results or whole.matrix_results)
    cut = summary_of(record("a", json.dumps({n: {"f1": n} for n in range(300)})), record("b", '{"loss":1}'))
    assert len(cut.results) == 200 and cut.results["b.loss"] == "1" and cut.more_results
    assert summary_of(record("a", json.dumps({"text": "x" * 101}))).more_results
    swept = summary_of(record("m", '{"loss":1}', name="m[i=0]", matrix={"i": "0"}))
    assert (swept.results, swept.more_results, swept.matrix_results) == ({}, False, True)


def test_a_nested_value_that_could_not_be_listed_is_refused(tmp_path):
    (tmp_path / "r").write_text(r'{"a": {"b": "\ud800"}}')
    with pytest.raises(BadValue, match="one JSON object"):
        results.read(str(tmp_path / "r"), {})
