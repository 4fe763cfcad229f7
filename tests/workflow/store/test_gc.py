"""`trimtab gc --store`, with real commands on a real S3 server."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.gate import Gate
from support.in_process import command
from support.project import eventually
from support.s3 import names_in, url_of

from trimtab.workflow.store.gc import collect
from trimtab.workflow.store.gc.retention import Policy
from trimtab.workflow.store.store import Store

pytestmark = pytest.mark.xdist_group("s3")

TRAIN = """
    name: train
    params: {p: 1}
    tasks:
      t:
        inputs: []
        outputs: [out]
        run: mkdir out; echo same > out/shared; (yes $p || true) | head -c 100000 > out/model; echo trained $p
"""


class Hold(Gate):
    """Holds the requests that match a pattern until it is opened, or answers them with `refusal`."""

    refusal = None

    def start(self, project, pattern, *words):
        """Starts a command, and returns once it is about to make such a request."""
        reached, self.opened = threading.Event(), threading.Event()

        def decide(request):
            if re.search(pattern, request):
                reached.set()
                if self.refusal:
                    return self.refusal, ""
                self.opened.wait(120)
            return None

        self.decide, direct = decide, project.environment
        project.environment = direct | {"AWS_ENDPOINT_URL": self.endpoint}
        started, project.environment = project.start(*words), direct
        assert reached.wait(60), started.so_far()
        return started


@pytest.fixture
def gate(s3_server):
    with Hold(s3_server.port) as server:
        yield server
        server.opened.set()


@pytest.fixture
def store(project, other_project, bucket):
    for checkout in (project, other_project):
        checkout.workflow(TRAIN)
    return ["--store", url_of(bucket, "team é")]


def fetched(project, run):
    """The run's model, from the store alone."""
    command(project, "outputs", run, "--to", run)
    assert project.read(f"{run}/out/shared") == "same\n"
    return project.read(f"{run}/out/model")[0]


def test_gc_sees_every_checkout_s_runs_and_goes_by_count_age_or_size(project, other_project, bucket, store):
    made = [project.run(*store, f"-pp={p}").json["run"] for p in (1, 2, 3)]
    reuser = other_project.run(*store, "-pp=1").json["run"]
    # Neither a namespace's store nor anybody's own files are this store's to clean.
    foreign = [
        f"team é/{name}"
        for name in (f"logs/blobs/aa/{'a' * 64}", "logs/logs/r/t.0123abcd.1.log", "blobs/mine")
    ]
    for name in foreign:
        bucket.put(name, b"x")
    before = names_in(bucket)

    def gc(*words):
        *runs, total = command(project, "gc", *store, *words).out.splitlines()
        return set(runs), total

    assert command(project, "gc", *store).out.startswith("Removed 0 runs and 0 cache entries")
    assert "no store at" in project.trimtab("gc", "--store", url_of(bucket, "tema"), "--keep=0", code=2).err
    assert gc("--older-than", "1h")[0] == set()
    runs, total = gc("--max-size", "250kB", "--dry-run")
    assert runs == set(made[:2]) and re.match(
        r"Would remove 2 runs and 1 cache entry, and 1[01]\d\.\d kB", total
    )
    assert names_in(bucket) == before
    assert gc("--max-size", "250kB") == (runs, total.replace("Would remove", "Removed"))
    assert fetched(project, made[2]) == "3"
    assert "no longer holds" in project.trimtab("outputs", made[1], "--to", "x", code=2).err

    assert gc("--keep", "1", "--max-size", "1B")[0] == {made[2]}
    assert fetched(other_project, reuser) == "1" and other_project.trimtab("logs", "t").out == "trained 1\n"
    assert gc("--older-than", "0s")[0] == set()
    project.workflow("name: train\ntasks: {t: {run: 'true'}}")
    newest = project.run(*store).json["run"]
    assert gc("--older-than", "0s")[0] == {reuser}
    left = [name for name in names_in(bucket) if newest not in name]
    # All else that is left is the newest run's record of its code.
    record = [bytes(bucket.get(name).bytes()) for name in set(left) - {*foreign, "team é/trimtab.json"}]
    assert (
        set(foreign) < set(left)
        and record
        and not any(b'"shared"' in data or b"\n1\n" in data for data in record)
    )
    assert "gc has removed them" in other_project.trimtab("logs", "t").err


def test_a_run_that_comes_while_gc_is_at_work_keeps_its_outputs(project, other_project, store, gate):
    def supersede():
        """gc keeps the newest success, so this makes one that needs nothing."""
        project.write("later.yaml", "name: train\ntasks: {t: {run: 'true'}}")
        project.run("later.yaml", *store)

    old = project.run(*store).json["run"]
    supersede()
    # gc has chosen what to delete, and not yet said so: it spares what the new run has found.
    gc = gate.start(project, "^PUT .*/gc.sweeps/.*blobs", "gc", *store, "--keep=0")
    found = other_project.run(*store)
    gate.opened.set()
    assert gc.finish().out.startswith(f"{old}\nRemoved 1 run and 0 cache entries")
    assert found.states == {"t": "cached"} and fetched(other_project, found.json["run"]) == "1"

    # gc is past its last look, and the files are still there: the run waits, and uploads them again.
    supersede()
    gc = gate.start(project, "^DELETE .*/blobs/", "gc", *store, "--keep=0")
    runs = [checkout.start("run", "--json", *store) for checkout in (project, other_project)]
    eventually(lambda: all("Waiting for trimtab gc" in run.so_far().err for run in runs))
    runs[0].process.terminate()
    runs[0].finish(130)
    gate.opened.set()
    gc.finish()
    assert fetched(other_project, runs[1].finish().json["run"]) == "1"

    # The run has seen that a file is there and skipped its upload, and a whole gc comes before its next step.
    supersede()
    run = gate.start(other_project, "^PUT .*/manifests/", "run", "--json", "-pp=2", *store)
    assert "1 cache entry" in command(project, "gc", *store, "--keep=0").out
    gate.opened.set()
    assert fetched(other_project, run.finish().json["run"]) == "2"


def test_runs_whose_tasks_pass_files_through_the_store_succeed_beside_two_endless_gcs(
    project, other_project, store
):
    def work(checkout):
        checkout.workflow("""
            tasks:
              make: {matrix: {n: 4}, run: mkdir $n; echo $n > $n/x, inputs: [], outputs: [$n]}
              use: {run: "test $(cat */x | tr -d '\\\\n') = 0123", inputs: ["*/x"], cache: false}
        """)
        for _ in range(3):
            checkout.run("--isolate", *store)

    def run_gc():
        removed = 0
        while True:
            last = all(writer.done() for writer in writers)
            removed += len(collect.collect_local_runs(Store.at(store[1]), Policy(keep=0), False).runs)
            if last:
                return removed
            time.sleep(0.05)

    project.run(*store)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(4) as pool:
        for name, value in project.environment.items():
            patch.setenv(name, value)
        writers = [pool.submit(work, checkout) for checkout in (project, other_project)]
        collectors = [pool.submit(run_gc) for _ in range(2)]
        assert [writer.result() for writer in writers] and sum(gc.result() for gc in collectors) >= 6


def test_keys_that_only_read_can_use_the_cache_and_cannot_write_unclaimed(
    project, other_project, bucket, store, gate
):
    for p in (3, 1):
        project.run(*store, f"-pp={p}")
    gate.refusal, before = 403, names_in(bucket)
    read = gate.start(other_project, "^(PUT|DELETE) ", "run", "--json", *store).finish()
    assert read.states == {"t": "cached"} and "cannot write to the store" in read.err
    unclaimed = gate.start(
        other_project, "^PUT .*/(gc.claims|logs)/", "run", "--json", "-pp=2", *store
    ).finish(1)
    assert "cannot write to the store" in unclaimed.tasks["t"]["reason"]
    assert "refused" in gate.start(project, "^(PUT|DELETE) ", "gc", *store, "--keep=0").finish(2).err
    assert names_in(bucket) == before
