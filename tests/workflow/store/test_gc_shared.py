"""gc in a shared store, which here is a folder: what it removes and reports, and how runs wait for it."""

import hashlib
import itertools
import os
import shutil
import time

import pytest
from support.project import eventually

from trimtab.workflow.store.backends.backend import StoreError, unmetered
from trimtab.workflow.store.backends.disk import Disk
from trimtab.workflow.store.gc import claims, collect
from trimtab.workflow.store.gc.retention import Policy
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import Store, file_stem, logs_path

DAY = 86400


class Shared:
    """A store, its runs and its gc."""

    def __init__(self, project):
        self._project, self.top = project, project / "store"
        self.open().check(create=True)

    def open(self, backend=None):
        return Store(backend or Watched(lambda *_: None), str(self.top), "the-store")

    def join(self, run, home=claims.LOCAL, notify=pytest.fail, backend=None):
        """The store as a run uses it."""
        store = self.open(backend)
        store.claim_for(home, run, notify)
        return store

    def add_run(self, run, age=0, succeeded=False, home=claims.LOCAL, workflow="a"):
        """It stores a cache entry, two logs, a file of its own and one that all runs share."""
        with self.open().running(home, run, pytest.fail, workflow):
            pass
        store, root = self.join(run, home), str(self._project.root)
        self._project.write("out/shared", "same")
        self._project.write("out/model", run * 1000)
        store.save(root, "out", Scanner(root, Ledger()).scan("out"), unmetered)
        store.remember(f"{hashlib.sha256(run.encode()).hexdigest()}/{'0' * 32}", {})
        # The manifest stands for one that is claimed and not uploaded yet.
        store.claim([logs_path(run), f"manifests/00/{'0' * 64}"])
        for attempt in (1, 2):
            store.put(store.log_name(run, f"{file_stem('t')}.{attempt}.log"), "log")
        if succeeded != "unknown":
            store.run_ended(succeeded)
        for path in self.top.glob(f"gc.claims/{home}/{run}/*"):
            set_age(path, age)

    def gc(self, dry_run=False, backend=None, **policy):
        return collect.collect_local_runs(self.open(backend), Policy(**policy), dry_run)

    def files(self):
        return {path: path.stat().st_size for path in self.top.glob("*/**/*") if path.is_file()}

    def sweeps(self):
        return list(self.top.glob("gc.sweeps/*.json"))


class Watched(Disk):
    """A real folder that calls `before(action, name)`, which may delay or fail the request."""

    def __init__(self, before):
        self._before = before

    def write(self, name, size, chunks):
        self._before("write", name)
        data = b"".join(chunks)
        assert len(data) == size, "a bucket relies on the size"
        super().write(name, size, [data])

    def stat(self, name):
        self._before("stat", name)
        return super().stat(name)

    def list(self, folder):
        self._before("list", folder)
        return super().list(folder)

    def delete(self, name):
        self._before("delete", name)
        super().delete(name)


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.fixture
def shared(project):
    return Shared(project)


def test_gc_removes_just_what_only_the_removed_runs_need_and_a_dry_run_says_the_same(shared):
    shared.add_run("a-new")
    needed = shared.files()
    shared.add_run("a-old", age=10)
    shared.add_run("a-older", age=20)
    before, left = shared.files(), sum(needed.values())
    expected = (["a-old", "a-older"], 2, sum(before.values()) - left, left, ())
    assert shared.gc(keep=1, dry_run=True) == expected and shared.files() == before
    assert shared.gc(keep=1) == expected and shared.files() == needed
    assert all(any(folder.iterdir()) for folder in shared.top.glob("*/*/**/"))


def test_gc_goes_by_each_run_s_workflow_age_size_and_outcome(shared):
    shared.add_run("a-partial", age=-100, succeeded=None)
    shared.add_run("a-bad", age=100)
    shared.add_run("a-good", age=200, succeeded=True)
    shared.add_run("b-partial", age=300, succeeded=None, workflow="b")
    shared.add_run("c-crashed", age=400, succeeded="unknown", workflow="c")
    size = sum(shared.files().values())
    for policy, removed in [
        ({}, ["a-bad", "a-partial"]),
        ({"keep": 1}, ["a-bad"]),
        ({"older_than": 0}, ["a-bad", "a-partial"]),
        ({"older_than": 0.5}, ["a-bad"]),
        ({"older_than": 1000}, []),
        ({"max_size": size}, []),
        ({"max_size": size - 1}, ["a-bad"]),
    ]:
        assert shared.gc(dry_run=True, **policy).runs == removed, policy


def test_a_run_with_no_mark_stays_until_a_later_one_succeeds_and_counts_towards_the_size(shared):
    shared.add_run("a-bbbbb", age=400, succeeded="unknown")
    shared.add_run("a-ccccc", age=300, succeeded="unknown")
    shared.add_run("b-bad", age=200, workflow="b")
    assert shared.gc(dry_run=True, max_size=sum(shared.files().values()) - 1).runs == ["b-bad"]
    cleaned = shared.gc()
    assert cleaned.runs == ["b-bad"] and "stays until a later run" in cleaned.notes[0]
    shared.add_run("a-ddddd", age=100, succeeded=True)
    assert shared.gc().runs == ["a-bbbbb", "a-ccccc"]


def test_a_run_belongs_to_the_workflow_that_it_recorded_or_else_to_that_in_its_name(shared):
    workflows = {"a-bbbbb": "\udcff", "a-ccccc": "test", "b-1": "\udcff", "test-ddddd": None, "c-ddddd": None}
    for age, (run, workflow) in enumerate(workflows.items(), 1):
        shared.add_run(run, age, succeeded=True, workflow=workflow)
    assert shared.gc().runs == ["b-1", "test-ddddd"]


def test_a_resumed_run_has_the_age_and_the_outcome_of_its_last_end(shared):
    shared.add_run("a-resumed", age=5000)
    shared.add_run("a-other", age=4000, succeeded=True)
    shared.join("a-resumed").run_ended(True)
    assert shared.gc(dry_run=True).runs == ["a-other"]
    shared.join("a-resumed").run_ended(False)
    assert shared.gc(dry_run=True, older_than=1000).runs == []
    assert shared.gc(dry_run=True).runs == ["a-resumed"]


def test_of_runs_that_a_store_stamps_with_the_same_time_the_later_is_the_newer(shared):
    for run in ("a-2", "a-3", "a-1"):
        shared.add_run(run)
    for path in shared.files():
        os.utime(path, (10**9, 10**9))
    assert shared.gc(keep=1).runs == ["a-2", "a-3"]


def test_what_a_cluster_uses_stays_and_gc_says_so(shared):
    shared.add_run("a-1", home=claims.SOME_CLUSTER)
    needed = shared.files()
    shared.add_run("a-2")
    cleaned = shared.gc()
    assert cleaned.runs == ["a-2"] and "add --cluster" in cleaned.notes[0] and shared.files() == needed


def test_gc_leaves_files_that_are_not_its_own_and_files_that_are_still_being_written(shared):
    names = (
        "blobs/mine",
        f"logs/blobs/aa/{'a' * 64}",
        "gc.claims/local/a-1/notes",
        "blobs/aa/.trimtab-partial-1",
    )
    for name in names:
        shared.open().put(f"{shared.top}/{name}", "x")
        set_age(shared.top / name, DAY if "partial" in name else 30 * DAY)
    before = shared.files()
    assert shared.gc() == ([], 0, 0, 0, ()) and shared.files() == before
    set_age(shared.top / names[-1], 30 * DAY)
    assert shared.gc() == ([], 0, 3, 0, ())


def test_gc_refuses_what_is_not_a_shared_store_that_it_can_read(shared, project):
    own = Store.at(f"file://{project.root}/.trimtab/store")
    own.check(create=True)
    for store, words in (
        (own, "a folder's own store"),
        (Store.at(f"file://{project.root}/typo"), "no store at"),
    ):
        with pytest.raises(StoreError, match=words):
            collect.collect_local_runs(store, Policy(), False)
    assert not (project / "typo").exists()
    shared.add_run("a-1", succeeded=True)
    (claim := min(shared.top.glob("gc.claims/*/*/*.json"))).write_text("[1]")
    before = shared.files()
    with pytest.raises(StoreError, match=f"{claim.name} in the store is damaged"):
        shared.gc()
    assert shared.files() == before


def test_a_shipped_folder_is_kept_by_a_claim_that_is_not_reported_as_a_run(shared):
    shared.add_run("a-1")
    (manifest,) = (str(path.relative_to(shared.top)) for path in shared.top.glob("manifests/*/*"))
    record = f"printed/{claims.folder_record('1' * 64, None)}"
    assert record == f"printed/folder_{'1' * 16}_"
    assert claims.folder_record(None, "2" * 64) == f"folder__{'2' * 16}"

    def keep_only_the_folder(dry_run):
        collector = collect.Collector(shared.open())
        collector.list_contents(Policy())
        collector.adopt(record, [manifest], dry_run)
        assert collector.sizes("printed/unknown") == {}
        return collector.sweep([record], dry_run).runs

    before = shared.files()
    assert keep_only_the_folder(dry_run=True) == ["a-1"] and shared.files() == before
    assert keep_only_the_folder(dry_run=False) == ["a-1"]
    kept = shared.files()
    assert sorted(path.relative_to(shared.top).parts[0] for path in kept) == [
        "blobs",
        "blobs",
        "gc.claims",
        "manifests",
    ]
    assert keep_only_the_folder(dry_run=False) == shared.gc().runs == [] and shared.files() == kept
    assert (
        collect.Collector(shared.open()).sweep([], False).runs == []
        and not shared.top.joinpath("gc.claims", record).exists()
    )


@pytest.mark.parametrize("moment", ["before its first look", "after its last deletion"])
def test_a_run_that_is_resumed_while_gc_works_keeps_its_claims(shared, monkeypatch, moment):
    monkeypatch.setattr(collect, "_SWEEP_NAMES", 2)
    shared.add_run("a-1")
    before, resumed = shared.files(), []

    def resume(action, name):
        is_time = (action == "write" and moment.startswith("before")) or (
            action == "delete" and not any(shared.top.glob("blobs/*/*"))
        )
        if is_time and not resumed:
            resumed.append(shared.join("a-1").run_ended(False))

    cleaned = shared.gc(backend=Watched(resume))
    kept = {path for path in before if moment.startswith("before") or "gc.claims" in path.parts}
    assert (cleaned.runs, cleaned.entries) == ([], moment.startswith("after"))
    assert shared.files().keys() & before.keys() == kept


def test_a_run_that_comes_while_gc_works_keeps_its_files_from_every_later_sweep(shared, monkeypatch):
    monkeypatch.setattr(collect, "_SWEEP_NAMES", 1)
    shared.add_run("a-1")
    blobs = {str(path.relative_to(shared.top)) for path in shared.top.glob("blobs/*/*")}

    def claim(action, name):
        if action == "delete" and "/cache/" in name:
            shared.join("b-1").claim(blobs)

    cleaned = shared.gc(backend=Watched(claim))
    assert (cleaned.runs, cleaned.entries) == (["a-1"], 1) and all(
        (shared.top / name).exists() for name in blobs
    )


@pytest.mark.parametrize(("failing", "announced"), [("/gc.sweeps/", "[]"), ("/blobs/", '["blobs/')])
def test_a_deletion_that_fails_leaves_its_sweep_unless_gc_may_not_delete_at_all(shared, failing, announced):
    """The request may still arrive, so runs must go on waiting for what the sweep lists."""
    shared.add_run("a-1")

    def fail(action, name):
        if action == "delete" and failing in name:
            raise StoreError("no answer")

    with pytest.raises(StoreError, match="no answer"):
        shared.gc(backend=Watched(fail))
    (sweep,) = shared.sweeps()
    assert sweep.read_text().startswith(announced)


def test_gc_deletes_no_file_until_its_manifest_is_gone(shared):
    shared.add_run("a-1")
    blobs = set(shared.top.glob("blobs/*/*"))

    def fail(action, name):
        if action == "delete" and "/manifests/" in name:
            # This gives any deletion that has wrongly begun the time to happen.
            time.sleep(0.02)
            raise StoreError("no answer")

    with pytest.raises(StoreError, match="no answer"):
        shared.gc(backend=Watched(fail))
    assert blobs < shared.files().keys()


def test_a_gc_that_claims_a_folder_waits_for_another_gc_s_sweep(shared, monkeypatch):
    monkeypatch.setattr(claims, "POLL", 0.001)
    claims.write_names(Disk(), str(sweep := shared.top / "gc.sweeps/1-0.json"), ["blobs/listed"])
    looks = itertools.count()

    def withdraw(action, name):
        if (action, name) == ("stat", str(sweep)) and next(looks) == 3:
            sweep.unlink()

    collect.Collector(shared.open(Watched(withdraw))).adopt("printed/folder__", ["blobs/listed"], False)
    assert not sweep.exists()


def test_a_slow_gc_renews_its_sweep_even_after_a_renewal_fails(shared, monkeypatch):
    shared.add_run("a-1")
    repeating, writes = claims.repeating, []

    def quickly(renew, seconds):
        assert seconds < claims.SWEEP_LEASE / 2
        return repeating(renew, 0.001)

    def delay(action, name):
        if action == "delete" and "/cache/" in name:
            errors.extend([StoreError("no answer"), OSError()])
            writes.clear()
            eventually(lambda: len(writes) > 3, seconds=20)
        elif action == "write":
            writes.append(name)
            if errors:
                raise errors.pop()

    errors = []
    monkeypatch.setattr(claims, "repeating", quickly)
    assert shared.gc(backend=Watched(delay)).runs == ["a-1"] and not shared.files()


@pytest.mark.parametrize("end", ["is withdrawn", "expires"])
def test_a_run_waits_for_a_sweep_that_lists_what_it_claims_and_for_no_other(shared, monkeypatch, end):
    monkeypatch.setattr(claims, "POLL", 0.001)
    sweep, notices, polls = shared.top / "gc.sweeps/1-0.json", [], []
    claims.write_names(Disk(), str(sweep), ["blobs/listed"])
    set_age(sweep, claims.SWEEP_IS_DEAD - 100)

    def meter(label, size, chunks):
        polls.append((label, size, chunks))
        if len(polls) == 3:
            sweep.unlink() if end == "is withdrawn" else set_age(sweep, claims.SWEEP_IS_DEAD + 100)

    store = shared.join("a-1", notify=notices.append)
    store.claim(["blobs/other"], meter)
    assert not polls
    store.claim(["blobs/listed"], meter)
    assert polls == [("waiting for gc", 0, ())] * 3 and len(notices) == 1
    assert notices[0].startswith("Waiting for trimtab gc")


def test_a_run_whose_claim_has_just_been_removed_still_waits_for_the_sweep(shared, monkeypatch):
    monkeypatch.setattr(claims, "POLL", 0.001)
    claims.write_names(Disk(), str(sweep := shared.top / "gc.sweeps/1-0.json"), ["blobs/listed"])

    def remove_claims(action, _):
        if action == "list":
            shutil.rmtree(shared.top / "gc.claims")

    shared.join("a-1", notify=lambda _: sweep.unlink(), backend=Watched(remove_claims)).claim(
        ["blobs/listed"]
    )
    assert not sweep.exists()


def test_a_long_claim_is_read_whole(shared):
    names = [f"blobs/{number:064}" for number in range(2000)]
    claims.write_names(Disk(), claim := f"{shared.top}/claim", names)
    assert claims.read_names(Disk(), claim) == names


def test_a_run_writes_each_name_in_one_claim_only(shared):
    store = shared.join("a-1")
    for names in ("a", "ab", "ab"):
        store.claim(names)
    assert sorted(path.read_text() for path in shared.files()) == ['["a"]', '["b"]']


@pytest.mark.parametrize("error", [StoreError("no answer"), OSError()])
def test_a_run_that_cannot_record_its_end_does_not_fail_and_counts_as_a_possible_success(shared, error):
    def fail(*_):
        raise error

    shared.add_run("a-1", succeeded="unknown")
    shared.join("a-1", backend=Watched(fail)).run_ended(False)
    assert shared.gc().runs == []
