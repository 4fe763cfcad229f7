"""gc and a writer on one store, stopped and let go at every pair of their requests."""

import itertools
import os
import shutil
import threading
import time

import pytest
from support.project import eventually

from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.store.backends.backend import StoreError
from trimtab.workflow.store.backends.disk import Disk
from trimtab.workflow.store.gc import claims, collect
from trimtab.workflow.store.gc.retention import Policy
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import Damaged, describe
from trimtab.workflow.store.workspace import Workspace

EVERYTHING = Policy(keep=0)


class Actor(Disk):
    """Works on a real folder in a thread, and stops before request number `stop_at`."""

    def __init__(self, top, work, stop_at):
        self._left, self._go, self._lock = stop_at, threading.Event(), threading.Lock()
        self._idle = threading.Event()
        self.stopped = self.waited = False
        self.error = None
        self._thread = threading.Thread(target=self._run, args=(work, Store(self, str(top), "store")))
        self._thread.start()
        assert self._idle.wait(60)

    def _run(self, work, store):
        try:
            work(store, self._waiting)
        except Exception as error:
            self.error = error
        self._idle.set()

    def _waiting(self, _):
        self.waited = True
        self._idle.set()

    def _step(self):
        with self._lock:
            self._left -= 1
            if self._left == -1:
                self.stopped = True
                self._idle.set()
                assert self._go.wait(60)

    def go_on(self):
        """Until it ends, or waits for the other."""
        if self.stopped and not self._go.is_set():
            self._idle.clear()
            self._go.set()
            assert self.waited or self._idle.wait(60)

    def finish(self):
        self._go.set()
        self._thread.join()
        if self.error:
            raise self.error

    def list(self, folder):
        self._step()
        return Disk().list(folder)

    def stat(self, name):
        self._step()
        return super().stat(name)

    def write(self, *arguments):
        self._step()
        super().write(*arguments)

    def delete(self, name):
        self._step()
        super().delete(name)


def workspace(folder, store):
    return Workspace(Scanner(str(folder), Ledger()), store, None, str(folder / "replaced"), print)


@pytest.fixture
def old(tmp_path):
    """A store in which a run that failed left a folder, and that folder's artifact."""
    (tmp_path / "made/out").mkdir(parents=True)
    (tmp_path / "made/out/model").write_text("weights")
    store = Store.at(f"file://{tmp_path}/old")
    store.check(create=True)
    with store.running(claims.LOCAL, "train-bbbbb", print):
        artifact = workspace(tmp_path / "made", store).save(["out"])["out"]
    # The newest success would stay.
    store.run_ended(succeeded=False)
    return store, artifact


def assert_whole(top, artifact):
    store = Store.at(f"file://{top}")
    assert b"".join(store.read(store.tree_of(artifact)["model"].content)) == b"weights"


@pytest.mark.parametrize(
    "writer", ["saves an old file in a new folder", "finds it cached", "only refers to it"]
)
def test_what_a_running_writer_relies_on_survives_every_interleaving(tmp_path, old, writer, monkeypatch):
    monkeypatch.setattr(claims, "POLL", 0.001)
    artifact, top, seen = old[1], tmp_path / "store", set()
    if writer.startswith("saves"):
        (tmp_path / "made/out/empty").mkdir()
        artifact = describe(Scanner(str(tmp_path / "made"), Ledger()).scan("out"))[0]
    outcome = TaskOutcome(state="cached", outputs={"out": artifact})

    def write(store, notify):
        # The run does not end, so the marker that says so is written by hand.
        store.backend.write(f"{top}/gc.claims/local/train-ccccc/1-0.running", 0, [])
        store.claim_for(claims.LOCAL, "train-ccccc", notify)
        if writer.startswith("saves"):
            workspace(tmp_path / "made", store).save(["out"])
        elif writer == "finds it cached":
            workspace(tmp_path / "made", store).reuse(outcome)
        elif not (
            store.reuse([f"manifests/{artifact.digest[:2]}/{artifact.digest}"]) and store.has(artifact)
        ):
            raise Damaged("a miss")

    def run_gc(store, _):
        collect.collect_local_runs(store, EVERYTHING, dry_run=False)

    for writer_stop in itertools.count():
        for gc_stop in itertools.count():
            shutil.rmtree(top, ignore_errors=True)
            shutil.copytree(tmp_path / "old", top)
            first, second = Actor(top, write, writer_stop), Actor(top, run_gc, gc_stop)
            first.go_on()
            second.finish()
            try:
                first.finish()
            except Damaged as error:
                assert str(error) == "a miss"
            else:
                assert_whole(top, artifact)
            seen.add(first.waited)
            if not second.stopped:
                break
        if not first.stopped:
            break
    assert seen == {False, True} and writer_stop > 3 and gc_stop > 10


def test_a_gc_that_stops_at_any_request_leaves_no_manifest_without_its_files(tmp_path, old, monkeypatch):
    monkeypatch.setattr(collect, "_SWEEP_NAMES", 1)
    artifact, top, states = old[1], tmp_path / "store", set()
    for stop in itertools.count():
        shutil.rmtree(top, ignore_errors=True)
        shutil.copytree(tmp_path / "old", top)
        gc = Actor(top, lambda store, _: collect.collect_local_runs(store, EVERYTHING, False), stop)
        states.add(held := Store.at(f"file://{top}").has(artifact))
        if held:
            assert_whole(top, artifact)
        gc.finish()
        if not gc.stopped:
            break
    assert states == {True, False} and [path.name for path in top.rglob("*") if path.is_file()] == [
        "trimtab.json"
    ]


def test_a_gc_that_slept_past_its_lease_deletes_nothing(tmp_path, old, monkeypatch):
    store, artifact = old
    refresh, looks = collect.Inventory.refresh, itertools.count()

    def sleep_during_the_second_look(inventory):
        if next(looks) == 1:
            monkeypatch.setattr(collect, "_clocks", lambda: (time.time() + 3600, time.monotonic()))
        return refresh(inventory)

    monkeypatch.setattr(collect.Inventory, "refresh", sleep_during_the_second_look)
    with pytest.raises(StoreError, match="held up"):
        collect.collect_local_runs(store, EVERYTHING, dry_run=False)
    assert_whole(tmp_path / "old", artifact)


def test_what_dead_processes_leave_holds_nobody_up_for_good(tmp_path, old):
    store, artifact = old
    top, long_ago = tmp_path / "old", time.time() - claims.RUN_IS_DEAD - 1
    left = [
        top / "gc.sweeps/1-0.json",
        top / "gc.claims/local/train-bbbbb/1-0.running",
        top / "blobs/00/.trimtab-partial-0",
    ]
    claims.write_names(store.backend, str(left[0]), [f"manifests/{artifact.digest[:2]}/{artifact.digest}"])
    for path in left[1:]:
        store.backend.write(str(path), 0, [])
    assert collect.collect_local_runs(store, EVERYTHING, dry_run=False).runs == []
    assert all(path.exists() for path in left)
    for path in left:
        os.utime(path, (long_ago, long_ago))
    store.claim_for(claims.LOCAL, "train-ccccc", pytest.fail)
    workspace(tmp_path / "made", store).save(["out"])
    assert collect.collect_local_runs(store, Policy(keep=1), dry_run=False).runs == ["train-bbbbb"]
    assert not any(path.exists() for path in left)


def test_a_long_run_keeps_saying_that_it_runs(tmp_path, old, monkeypatch):
    monkeypatch.setattr(claims, "HEARTBEAT", 0.01)
    with old[0].running(claims.LOCAL, "train-bbbbb", print):
        (marker,) = tmp_path.glob("old/gc.claims/local/train-bbbbb/*.running")
        os.utime(marker, (0, 0))
        eventually(lambda: marker.stat().st_mtime)
        assert collect.collect_local_runs(old[0], EVERYTHING, dry_run=False).runs == []
    assert collect.collect_local_runs(old[0], EVERYTHING, dry_run=False).runs == ["train-bbbbb"]
