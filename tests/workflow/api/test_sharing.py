"""Reading and tagging the runs that another folder published in a shared store."""

import json
import os
import shutil
import threading
import time

import pytest
from support.in_process import command
from support.project import eventually
from support.s3 import names_in, url_of

import trimtab
from trimtab import UserError
from trimtab.workflow.api import connect
from trimtab.workflow.core.events import RunObserver
from trimtab.workflow.store.backends.disk import Disk
from trimtab.workflow.store.gc import claims

FILE = """
    name: fit
    params: {lr: 1}
    tasks:
      train:
        run: echo "model $lr" | tee model; echo "accuracy=0.$lr" > "$TRIMTAB_RESULTS"
        outputs: [model]
"""


def run(project, *words):
    return command(project, "run", "--json", *words).json["run"]


def listed(project, *words):
    return {each["run"]: each for each in command(project, "runs", "--json", *words).json["runs"]}


@pytest.fixture
def store(project, tmp_path):
    project.workflow(FILE)
    return f"file://{tmp_path}/store"


@pytest.mark.xdist_group("s3")
def test_a_teammate_in_an_empty_folder_finds_fetches_and_keeps_a_run(project, other_project, bucket):
    url = other_project.environment["TRIMTAB_STORE"] = url_of(bucket, "team")
    project.environment["USER"] = "ada"
    project.workflow(FILE)
    worst, best, last = (run(project, "--store", url, "-p", f"lr={lr}") for lr in (7, 9, 8))

    found = listed(other_project, "--where", "accuracy > 0.75", "--sort", "-accuracy")
    assert list(found) == [best, last] and found[best] == listed(project)[best]
    assert " ada@" in command(other_project, "runs").out
    assert command(other_project, "status", "--json").json == command(project, "status", "--json").json
    command(other_project, "tag", best, "best")
    assert command(other_project, "logs", "best", "train").out == "model 9\n"
    assert os.listdir(other_project.root) == []
    command(other_project, "outputs", "best", "--to", "got")
    assert other_project.read("got/model") == "model 9\n"
    with pytest.raises(UserError, match="resume it only in the folder where it was started by ada@"):
        command(other_project, "run", "--resume", "best")

    # Neither gc removes it, although the folder that ran it has not heard of the tag.
    assert command(project, "gc", "--keep=0").out.splitlines()[:-1] == [worst]
    assert command(project, "gc", "--keep=0", "--store", url).out.splitlines()[:-1] == [worst]
    assert not [name for name in names_in(bucket) if worst in name]
    assert list(listed(other_project)) == [last, best]
    command(other_project, "outputs", "best", "--to", "again")
    assert other_project.read("again/model") == "model 9\n"


def test_a_teammate_follows_a_run_and_sees_it_fail_when_it_goes_silent(
    project, other_project, store, tmp_path
):
    project.workflow("""
        tasks:
          a: {run: "echo one; until [ -e go ]; do sleep 0.05; done; echo two"}
          b: {run: "true", needs: [a], approve: true}
    """)
    started, engine, seen = (
        project.start("run", "--store", store),
        connect(other_project.root, store=store),
        [],
    )
    (name,) = eventually(lambda: [each.run for each in engine.summaries() if each.counts.get("running")])

    def sink(record, attempt, chunk):
        seen.append(chunk)
        (project / "go").touch()

    engine.logs(name, "a", sink, follow=RunObserver())
    assert seen == [b"one\n", b"two\n", b""]
    eventually(lambda: engine.read(name).states.counts["waiting"])
    for verb in ("cancel", "approve"):
        with pytest.raises(UserError, match=f"{verb} it only in the folder where it was started"):
            command(other_project, verb, name, "--store", store)

    started.process.kill()
    started.process.wait()
    assert engine.summary(name).state == "running"
    os.utime(tmp_path / f"store/runs.list/{name}.json", (time.time() - 600,) * 2)
    (summary,), found = engine.summaries(), engine.read(name)
    assert (summary.state, summary.counts) == ("failed", {"succeeded": 1, "cancelled": 1})
    assert found.summary == summary and +found.states.counts == summary.counts
    assert "has not reported since" in found.notices[-1]


def test_a_run_that_has_nothing_new_to_say_still_reports(project, store, tmp_path, monkeypatch):
    monkeypatch.setattr("trimtab.workflow.local.published.HEARTBEAT", 0.05)
    # The task makes its run look silent, and ends once the run has corrected that.
    project.workflow(f"""
        tasks:
          t:
            timeout: 30s
            run: |
              summary='{tmp_path}/store/runs.list/'$TRIMTAB_RUN.json
              until grep -qs '"running":1' "$summary"; do sleep 0.05; done
              touch -t 200001010000 "$summary"
              until [ "$summary" -nt workflow.yaml ]; do sleep 0.05; done
    """)
    run(project, "--store", store)


def test_the_store_decides_where_a_shared_tag_points(project, other_project, store):
    project.workflow("name: fit\ntasks: {train: {run: 'false'}}")
    alone = command(project, "run", "--json", code=1).json["run"]
    project.workflow(FILE)
    mine = run(project, "--store", store, "-p", "lr=2")
    other_project.workflow(FILE)
    theirs = run(other_project, "--store", store, "-p", "lr=3")
    command(project, "tag", mine, "best")
    with pytest.raises(UserError, match="add --move"):
        command(other_project, "tag", theirs, "best")
    command(other_project, "tag", theirs, "best", "--move")
    with pytest.raises(UserError, match=f"has moved from {mine} to {theirs}"):
        command(project, "outputs", "best")
    shared = trimtab.Project(project.root, store=store)
    assert {each.name: each.tags for each in shared.runs()} == {theirs: ["best"], mine: [], alone: []}
    assert command(project, "status", "--json", "--store", store).json["run"] == mine

    command(project, "tag", "--remove", "best")
    command(project, "tag", alone, "best")
    with pytest.raises(UserError, match=r"names .* and .* Choose one"):
        shared.get("best")
    with pytest.raises(UserError, match=f"{theirs} already has the tag"):
        run(project, "--resume", alone, "--store", store)
    command(other_project, "tag", "--remove", "best")
    run(project, "--resume", "best", "--store", store)
    assert listed(other_project, "--store", store)[alone]["tags"] == ["best"]


def test_a_tag_publishes_a_run_of_a_release_that_published_none(project, other_project, store, tmp_path):
    kept, removed, _ = (run(project, "--store", store, "-p", f"lr={lr}") for lr in (1, 2, 3))
    for folder in (tmp_path / "store").glob("runs.*"):
        shutil.rmtree(folder)
    for claim in (tmp_path / "store").glob("gc.claims/*/*/*.json"):
        written = claim.stat().st_mtime
        claim.write_text(json.dumps([path for path in json.loads(claim.read_text()) if "runs." not in path]))
        os.utime(claim, (written, written))
    command(project, "tag", kept, "old")
    assert command(project, "gc", "--keep=0", "--store", store).out.splitlines()[:-1] == [removed]
    assert command(other_project, "logs", "old", "train", "--store", store).out == "model 1\n"
    with pytest.raises(UserError, match="nothing for a tag to keep"):
        command(project, "tag", removed, "late")


@pytest.mark.parametrize("moment", ["before the sweep", "during the sweep"])
def test_a_tag_that_races_with_gc_keeps_the_whole_run_or_is_refused(project, store, monkeypatch, moment):
    old, _ = (run(project, "--store", store, "-p", f"lr={lr}") for lr in (1, 2))
    engine, refusals, is_waiting = connect(project.root, store=store), [], threading.Event()
    write, delete, wait = claims.write_names, Disk.delete, claims.wait_for_sweeps

    def tag():
        try:
            engine.tag(old, "best")
        except UserError as error:
            refusals.append(str(error))

    def tag_then_write(backend, name, names):
        if names and moment == "before the sweep":
            tag()
        write(backend, name, names)

    def tag_then_delete(self, name):
        if "runs.list" in name:
            tagger.start()
            assert is_waiting.wait(30)
        delete(self, name)

    tagger = threading.Thread(target=tag)
    monkeypatch.setattr(claims, "write_names", tag_then_write)
    monkeypatch.setattr(claims, "wait_for_sweeps", lambda *given: (is_waiting.set(), wait(*given)))
    monkeypatch.setattr(Disk, "delete", tag_then_delete)
    removed = command(project, "gc", "--keep=0", "--store", store).out.splitlines()[:-1]
    if moment == "before the sweep":
        command(project, "outputs", "best", "--to", "got", "--store", store)
        assert (removed, refusals, project.read("got/model")) == ([], [], "model 1\n")
    else:
        tagger.join()
        assert removed == [old] and "nothing for a tag to keep" in refusals[0] and engine.tags() == []


def test_a_second_listing_fetches_only_the_runs_that_changed(
    project, other_project, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = tmp_path / f"store/runs.list/{run(project, '--store', store)}.json"
    for number in range(50):
        shutil.copy(first, first.with_stem(f"copy-{number}"))
    first.with_stem("damaged").write_bytes(b"\xff{")
    eventually(lambda: all(item.version for item in Disk().list(str(first.parent))))
    assert len(connect(other_project.root, store=store).summaries()) == 51

    first.write_text(first.read_text().replace("succeeded", "cancelled"))
    first.with_stem("copy-0").unlink()
    fetched, read = [], Disk.read
    monkeypatch.setattr(Disk, "read", lambda self, name: fetched.append(name) or read(self, name))
    states = [each.state for each in connect(other_project.root, store=store).summaries()]
    assert sorted(states) == ["cancelled"] + ["succeeded"] * 49
    assert [name for name in fetched if "runs.list" in name] == [str(first)]
