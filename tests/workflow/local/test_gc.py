"""gc in a folder's own store."""

import hashlib
import time

import pytest

from trimtab.errors import UserError
from trimtab.workflow.core.records import Artifact, Record
from trimtab.workflow.local.gc import collect
from trimtab.workflow.local.history import RunFolder, Summary
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.backends.backend import StoreError, unmetered
from trimtab.workflow.store.gc.retention import EVERY_RUN, Policy
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner


@pytest.fixture
def state(project):
    return StateFolder(project.root)


@pytest.fixture
def add_run(project, state):
    """Stores a run whose output folder has a file of its own, and one that all runs share."""

    def add_run(name, age, outcome="failed", only=(), more_outputs=()):
        state.create()
        store = state.store(None)
        store.check(create=True)
        project.write("out/shared", "same")
        project.write("out/model", name * 1000)
        artifact = store.save(
            str(project.root), "out", Scanner(str(project.root), Ledger()).scan("out"), unmetered
        )
        key = f"{hashlib.sha256(name.encode()).hexdigest()}/{'0' * 32}"
        store.put(store.entry_name(key), {})
        folder, workflow, started = RunFolder(state.runs / name), name[0], time.time() - age
        with folder.live():
            outputs = dict(more_outputs) | {"out": artifact}
            folder.record([Record(name="t", task="t", state="succeeded", outputs=outputs, key=key)])
        folder.save(
            Summary(
                run=name, workflow=workflow, file=workflow, started=started, state=outcome, only=list(only)
            )
        )

    return add_run


def files(state):
    """The size of each file that gc counts."""
    found = [*state.runs.rglob("*"), *state.path.glob("store/*/**/*")]
    return {path: path.stat().st_size for path in found if path.is_file()}


def test_gc_removes_just_what_only_the_removed_runs_need_and_a_dry_run_says_the_same(state, add_run):
    add_run("a-new", age=0)
    needed, folders = files(state), set(state.path.glob("store/**/"))
    add_run("a-old", age=10)
    add_run("a-older", age=20)
    (state.scratch / "left-by-a-crash").mkdir(parents=True)
    before = files(state)
    left = sum(needed.values())
    expected = (["a-old", "a-older"], 2, sum(before.values()) - left, left, ())
    assert collect(state, Policy(keep=1), dry_run=True) == expected and files(state) == before
    assert collect(state, Policy(keep=1), dry_run=False) == expected and files(state) == needed
    assert set(state.path.glob("store/**/")) == folders and not state.scratch.exists()


def test_gc_goes_by_each_run_s_workflow_age_size_and_outcome(state, add_run):
    add_run("a-partial", age=-100, outcome="succeeded", only=["t"])
    add_run("a-good", age=200, outcome="succeeded")
    add_run("b-good", age=300, outcome="succeeded")
    add_run("a-bad", age=100)
    size = sum(files(state).values())
    for policy, removed in [
        (Policy(), ["a-bad", "a-partial"]),
        (Policy(older_than=0), ["a-bad", "a-partial"]),
        (Policy(older_than=0.5), ["a-bad"]),
        (Policy(older_than=1000), []),
        (Policy(max_size=size), []),
        (Policy(max_size=size - 1), ["a-bad"]),
    ]:
        assert collect(state, policy, dry_run=True).runs == removed, policy


def test_a_resumed_run_has_the_age_of_its_last_end(state, add_run):
    add_run("a-resumed", age=5000, outcome="succeeded")
    add_run("a-other", age=4000, outcome="succeeded")
    summary = (folder := RunFolder(state.runs / "a-resumed")).summary()
    summary.timed_from, summary.seconds = time.time() - 4500, 4400
    folder.save(summary)
    for policy in (Policy(keep=1), Policy(older_than=1000)):
        assert collect(state, policy, dry_run=True).runs == ["a-other"]


def test_gc_removes_what_a_killed_run_had_half_written(state, add_run):
    add_run("a-killed", age=0)
    add_run("a-queued", age=0)
    (state.runs / "a-queued/.trimtab-partial-1").write_text("{")
    needed = files(state)
    (state.runs / "a-unborn").mkdir()
    for folder in ("runs/a-killed", "runs/a-unborn", "store/blobs"):
        (state.path / folder / ".trimtab-partial-1").write_text("{")
    with RunFolder(state.runs / "a-queued").live():
        cleaned = collect(state, EVERY_RUN, dry_run=False)
    assert (cleaned.runs, cleaned.size) == ([], 3) and files(state) == needed


def test_a_damaged_run_keeps_its_other_outputs_unless_a_limit_is_given(state, add_run):
    add_run("a-1", age=0, more_outputs={"lost": Artifact("0" * 64, 1)})
    (state.runs / "a-1/run.json").write_text("{")
    before = files(state)
    assert collect(state, EVERY_RUN, dry_run=False).runs == [] and files(state) == before
    assert collect(state, Policy(keep=5), dry_run=False).runs == ["a-1"] and not files(state)


def test_a_digest_that_is_damaged_in_the_journal_does_not_stop_gc(state, add_run):
    add_run("a-1", age=0)
    with (folder := RunFolder(state.runs / "a-1")).live():
        folder.record([Record(name="u", task="u", state="succeeded", outputs={"x": Artifact("damaged", 1)})])
    before = files(state)
    assert collect(state, EVERY_RUN, dry_run=False).runs == [] and files(state) == before


def test_a_queued_run_stays_and_takes_no_other_run_s_place(state, add_run):
    add_run("a-queued", age=0, outcome="running")
    add_run("a-ended", age=10)
    before = files(state)
    with RunFolder(state.runs / "a-queued").live(), RunFolder(state.runs / "a-not-saved-yet").live():
        assert (
            collect(state, Policy(keep=1), dry_run=False).runs == [] and files(state).keys() > before.keys()
        )


def test_gc_leaves_the_files_that_runs_set_aside_and_says_where(state, add_run):
    add_run("a-1", age=0)
    state.replaced.mkdir()
    assert str(state.replaced) in collect(state, Policy(), dry_run=False).notes[0] and state.replaced.exists()


def test_a_damaged_digest_in_the_journal_costs_the_run_nothing_else(state, add_run):
    add_run("a-1", age=0, more_outputs={"damaged": Artifact("not a digest", 1)})
    before = files(state)
    assert collect(state, EVERY_RUN, dry_run=False).runs == [] and files(state) == before


def test_gc_forgets_the_digests_of_files_that_are_gone(state, add_run):
    add_run("a-1", age=0)
    for path in ("out/model", "gone"):
        Ledger(state.digests).set(path, "known")
    collect(state, EVERY_RUN, dry_run=False)
    assert Ledger(state.digests).items == {"out/model": "known"}


def test_gc_creates_no_history_and_no_store(state):
    assert collect(state, Policy(), dry_run=False) == ([], 0, 0, 0, ()) and not state.path.exists()
    state.create()
    assert collect(state, Policy(), dry_run=False).runs == [] and not (state.path / "store").exists()


def test_gc_refuses_a_folder_that_is_in_use_and_a_store_of_a_later_release(state, add_run):
    add_run("a-1", age=0)
    before = files(state)
    with state.lock(pytest.fail), pytest.raises(UserError, match="a run is using this folder"):
        collect(state, Policy(), dry_run=False)
    (state.path / "store/trimtab.json").write_text('{"format": 99}')
    with pytest.raises(StoreError, match="format"):
        collect(state, Policy(), dry_run=False)
    assert files(state) == before
