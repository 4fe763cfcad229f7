"""The declared key: what changes it, what does not, and how a change is named."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.runner.cache.inputs import Unread
from trimtab.workflow.runner.cache.key import Key, listed
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner


@pytest.fixture
def key_of(project):
    """The key of a task with these fields. If it needs `a`, that has ended as `outcome` says."""

    def key_of(*, name="t", p="1", platform="linux", attempt=1, outcome=(), **fields):
        task = {"run": "echo $p", "inputs": [], "retries": 1} | fields
        first = {"run": "x", "outputs": ["made"], "allow_failure": True}
        tasks = {"a": first, name: {key: value for key, value in task.items() if value is not None}}
        workflow = loading.parse(json.dumps({"params": {"p": p}, "tasks": tasks}), Path("w.yaml"))
        planner = Planner(workflow, "run", "time")
        outcome = {"state": "succeeded", "key": "key", "stamp": "stamp"} | dict(outcome)
        planner.finish(planner.take(0), TaskOutcome(**outcome), 0)
        while (part := planner.take(float("inf"))).attempt < attempt:
            planner.finish(part, TaskOutcome(state="failed"), 0)
        unread = Unread([output.path for output in part.outputs], part.task.volumes)
        return Key(part, platform, Scanner(str(project.root), Ledger()), unread)

    return key_of


def identity(key):
    return key.digest, key.fingerprint, key.secret


def checkpoint(key):
    return key.checkpoint, key.checkpoint_secret


def changes(old, new):
    """The labels that explain a miss. There must be some exactly if the keys differ."""
    labels = new.differences(old.summary())
    assert [one != other for one, other in zip(identity(old), identity(new), strict=True)] == [
        bool(labels)
    ] * 3
    return labels


def volume(version):
    return {"volumes": {"big": {"local": ".", "version": version}}}


def result(text):
    return {"outcome": {"results": {"r": msgspec.Raw(text)}}}


@pytest.mark.parametrize(
    ("label", "shared", "old", "new"),
    [
        ("its script", {}, {"run": "a"}, {"run": "b"}),
        ("its list of outputs", {}, {"outputs": ["a"]}, {"outputs": ["b"]}),
        ("the platform", {}, {}, {"platform": "darwin"}),
        ("pod patch 1", {}, *({"pod": {"spec": {"hostname": name}}} for name in "ab")),
        ("secret TOKEN", {}, {"secrets": {"TOKEN": "a/key"}}, {"secrets": {"TOKEN": "b/key"}}),
        ("$p", {}, {}, {"p": "2"}),
        ("env E", {}, {"env": {"E": "a"}}, {"env": {"E": "b"}}),
        ("env E", {}, {"env": {"E": "a"}}, {}),
        ("env E", {}, {}, {"env": {"E": "a"}}),
        ("volume big", {}, volume("1"), volume("2")),
        ("task a", {"needs": ["a"]}, {}, {"outcome": {"stamp": "other"}}),
        ("$a.r", {"run": "echo ${a.r}"}, result(b"1"), result(b"2")),
        ("$TRIMTAB_UPSTREAM", {"needs": ["a"], "run": "cat $TRIMTAB_UPSTREAM"}, result(b"1"), result(b"2")),
    ],
)
def test_a_change_gives_another_key_and_is_named(key_of, label, shared, old, new):
    assert changes(key_of(**shared, **old), key_of(**shared, **new)) == [label]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"name": "renamed", "retries": 2, "timeout": "1h", "attempt": 2}),
        ({"run": "x"}, {"run": "x", "p": "2"}),
        ({"outputs": ["a", "b"]}, {"outputs": ["b", "a"]}),
        ({"env": {"A": "1", "B": "2"}}, {"env": {"B": "2", "A": "1"}}),
    ],
)
def test_what_cannot_change_a_result_keeps_the_key(key_of, old, new):
    assert changes(key_of(**old), key_of(**new)) == []


def test_a_task_that_reads_another_s_file_depends_on_that_task_only_if_it_is_not_cached(project, key_of):
    project.write("made", "same")
    for cache, expected in ((True, []), (False, ["task a"])):
        old, new = (key_of(inputs=["made"], cache=cache, outcome={"stamp": stamp}) for stamp in "12")
        assert changes(old, new) == expected


def test_a_task_that_mentions_its_attempt_has_a_key_for_each_and_resumes_from_any(key_of):
    first, second, edited = (
        key_of(run=f"{program} $TRIMTAB_ATTEMPT", attempt=attempt)
        for program, attempt in (("a", 1), ("a", 2), ("b", 1))
    )
    assert len({first.digest, second.digest, edited.digest}) == 3
    assert second.differences(first.summary()) == ["$TRIMTAB_ATTEMPT"]
    assert first.fingerprint == second.fingerprint


def test_a_file_counts_by_its_content_and_exec_bit_and_not_by_the_rest_of_its_mode(project, key_of):
    script, data = project.write("in/script", "1"), project.write("data", "1")
    for change, expected in [
        (lambda: script.write_text("2"), ["in/script"]),
        (lambda: data.write_text("2"), ["data"]),
        (lambda: script.chmod(0o655), []),
        (lambda: script.chmod(0o744), ["in/script"]),
        (lambda: script.chmod(0o711), []),
        (lambda: script.parent.chmod(0o700), []),
        (lambda: (project / "in/empty").mkdir(), ["in/empty"]),
        (data.unlink, ["data"]),
    ]:
        old = key_of(inputs=["in", "data"])
        change()
        assert old.changed_since() == expected
        if data.exists():
            assert changes(old, key_of(inputs=["in", "data"])) == expected


@pytest.mark.parametrize(("count", "label"), [(99, "in/0"), (100, "in/")])
def test_an_input_of_over_100_paths_is_named_as_a_whole(project, key_of, count, label):
    for number in range(count):
        project.write(f"in/{number}", "1")
    old = key_of(inputs=["in"])
    project.write("in/0", "2")
    assert changes(old, key_of(inputs=["in"])) == [label]
    assert old.declared == {"in", *(f"in/{number}" for number in range(count))}


def test_a_task_s_own_outputs_and_volumes_are_not_its_inputs(project, key_of):
    fields = {"inputs": ["big/file", "in"], "outputs": ["in/deep/out"], **volume("1")}
    project.write("in/raw", "1")
    old = key_of(**fields)
    for path in ("in/deep/out", "big/file", "in/raw"):
        project.write(path, "2")
    assert changes(old, key_of(**fields)) == ["in/raw"]


@pytest.mark.parametrize(("path", "words"), [("made", "does not exist"), ("mad*", "matches nothing")])
def test_a_missing_input_is_refused_unless_the_task_that_writes_it_may_fail_and_did(key_of, path, words):
    with pytest.raises(BadValue, match=re.escape(f'input "{path}" {words}')):
        key_of(inputs=[path])
    assert key_of(inputs=[path], outcome={"state": "failed"}).declared == set()


def test_a_checkpoint_outlives_an_edit_of_code_and_not_of_values_or_data(project, key_of):
    project.write("in/train.py", "1")
    project.write("in/data", "1")
    old = checkpoint(key_of(inputs=["in"]))
    project.write("in/train.py", "2")
    assert checkpoint(key_of(inputs=["in"], run="edited $p")) == old
    others = [key_of(inputs=["in"], p="2"), key_of(inputs=["in"], name="other")]
    project.write("in/data", "2")
    for key in (*others, key_of(inputs=["in"])):
        assert set(checkpoint(key)).isdisjoint(old)


def test_the_secrets_cannot_be_read_from_the_names_in_the_store(key_of):
    key = key_of()
    assert key.secret.hex() != key.digest and not key.checkpoint_secret.hex().startswith(key.checkpoint)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"needs": ["a"], **volume("1")}, None),
        ({"cache": False}, '"cache" is false'),
        ({"inputs": None}, 'it has neither "cache: true" nor "inputs"'),
        ({"volumes": {"big": {"local": "."}}}, 'volume big has no "version"'),
        ({"needs": ["a"], "outcome": {"key": None}}, "it needs a, which is not cached"),
    ],
)
def test_a_task_that_is_never_cached_says_why(key_of, fields, reason):
    assert key_of(**fields).uncached == reason


def test_a_list_in_a_message_is_short_and_printable():
    lists = [listed(labels) for labels in ("a", "ab", "abc", "abcd", ["\n"])]
    assert lists == ["a", "a and b", "a, b and c", "a, b, c and 1 more", '"\\n"']
