"""trimtab deletes only what it can give back, or what the user named."""

import os

import pytest
from support.in_process import command

from trimtab.errors import UserError
from trimtab.workflow.store.backends import disk


def texts(project, pattern):
    return sorted(path.read_text() for path in project.root.glob(pattern) if path.is_file())


@pytest.mark.parametrize("flags", [[], ["--isolate"]])
def test_what_each_failed_attempt_wrote_is_set_aside_until_gc_takes_its_run(project, flags):
    project.workflow("""
        retries: 1
        tasks: {t: {run: 'mkdir o; echo $TRIMTAB_ATTEMPT > o/x; [ $TRIMTAB_ATTEMPT = 3 ]', outputs: [o]}}
    """)
    said = project.run(*flags, code=1).err + project.run("--resume").err
    assert said.count("is kept in .trimtab/runs/") == 2
    command(project, "gc")
    assert texts(project, ".trimtab/runs/*/unfinished*/**/*") == ["1\n", "2\n"]
    project.workflow("tasks: {t: {run: mkdir o, outputs: [o]}}")
    project.run()
    command(project, "gc", "--keep", "1")
    assert not texts(project, ".trimtab/**/x")


def test_a_file_dropped_into_the_output_of_a_failing_task_is_the_users(project):
    project.workflow("""
        tasks:
          t: {run: 'mkdir o; echo part > o/x; until [ -e o/notes ]; do sleep 0.02; done; false', outputs: [o]}
    """)
    run = project.start("run")
    project.wait_for("o/x")
    project.write("o/notes", "mine")
    run.finish(1)
    project.workflow("tasks: {t: {run: mkdir o, outputs: [o]}}")
    assert project.run("--dry-run").json["would_move"] == ["o/notes"]
    project.run()
    command(project, "gc", "--keep", "0")
    assert texts(project, ".trimtab/replaced/**/*") == ["mine"] and not texts(project, ".trimtab/**/x")


def test_a_file_dropped_into_the_output_of_a_task_that_succeeds_is_the_users_too(project, tmp_path):
    (tmp_path / "alias").symlink_to(project.root)
    wait = "until [ -e o/notes ] || [ -e ../go ]; do sleep 0.02; done"
    project.workflow(
        f"tasks: {{t: {{run: 'mkdir o; echo 1 > ../alias/o/x; {wait}', cache: true, outputs: [o]}}}}"
    )
    run = project.start("run")
    project.wait_for("o/x")
    project.write("o/notes", "mine")
    assert "something other than the task wrote o/notes\n" in run.finish().err
    project.write("../go", "")
    assert project.run("--dry-run").json["would_move"] == ["o/notes"]
    project.run()
    assert texts(project, ".trimtab/replaced/**/*") == ["mine"] and project.run().states == {"t": "cached"}


def test_a_users_file_is_kept_even_if_the_store_holds_its_bytes(project):
    project.workflow("tasks: {t: {run: mkdir o; echo weights > o/model, outputs: [o]}}")
    project.run()
    project.write("o/best-so-far", "weights\n")
    assert "o/best-so-far" in project.trimtab("run", "--dry-run").out
    assert "It is kept in .trimtab/replaced/" in project.run().err
    assert [path.name for path in project.root.glob(".trimtab/replaced/*/o/*")] == ["best-so-far"]


def test_the_stored_copy_is_synced_before_an_output_is_cleared(project, monkeypatch):
    project.workflow("tasks: {t: {run: echo weights > model, outputs: [model]}}")
    command(project, "run")
    synced, fsync = set(), os.fsync

    def spy(descriptor):
        fsync(descriptor)
        synced.update([os.fstat(descriptor).st_ino] if (project / "model").exists() else [])

    monkeypatch.setattr(os, "fsync", spy)
    blob = next(
        path for path in project.root.glob(".trimtab/store/blobs/*/*") if path.read_text() == "weights\n"
    )
    needed = [blob, blob.parent, *project.root.glob(".trimtab/runs/*/journal.jsonl")]
    command(project, "run")
    assert synced >= {path.stat().st_ino for path in needed}


@pytest.mark.parametrize("shared", [False, True])
def test_gc_keeps_every_run_with_no_flags_and_the_newest_success_with_any(project, tmp_path, shared):
    store = ["--store", f"file://{tmp_path}/store"] * shared
    project.workflow("""
        params: {n: 1}
        tasks:
          first: {run: "true"}
          t: {run: 'echo $n > model; [ $n -le 2 ]', cache: true, outputs: [model]}
    """)
    older, good = (command(project, "run", "--json", f"-pn={n}", *store).json["run"] for n in (1, 2))
    command(project, "run", "--only=first", *store)
    for _ in range(10):
        command(project, "run", "-pn=3", *store, code=1)
    removed, hint = command(project, "gc", *store).out.splitlines()
    assert removed.startswith("Removed 0 runs") and "--keep 10 it would also remove 2 runs and free" in hint
    command(project, "outputs", older, "--to", "../older")
    for flag in ("--keep=10", "--keep=0", "--older-than=0s", "--max-size=1B"):
        assert good not in command(project, "gc", flag, *store).out
    command(project, "outputs", good, "--to", "../good")
    assert (project.read("../older/model"), project.read("../good/model")) == ("1\n", "2\n")


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("python src/train.py", "src"),
        ("set -x; cd src && LR=1 uv run python -u train.py", "src/train.py"),
        ("python -m src.train", "src"),
        ("./src/train.py", "src"),
    ],
)
def test_an_output_that_covers_its_own_script_is_a_mistake(project, script, output):
    project.write("src/train.py", "")
    project.workflow(f"tasks:\n  t:\n    run: {script}\n    outputs: [{output}]")
    with pytest.raises(UserError, match=r'4:15: this output covers "src/train\.py"'):
        command(project, "validate")


def test_a_script_that_the_task_writes_first_may_be_its_output(project):
    project.workflow("tasks: {t: {run: 'mkdir g; echo true > g/x.sh; bash g/x.sh', outputs: [g]}}")
    for _ in range(2):
        command(project, "run")


@pytest.fixture
def big(project, tmp_path):
    (tmp_path / "big/models").mkdir(parents=True)
    (project / "models").symlink_to("../big/models")
    return tmp_path / "big/models"


@pytest.mark.parametrize("flags", [[], ["--isolate"]])
@pytest.mark.parametrize(
    ("script", "output"),
    [("mkdir -p models", "models"), ("rm -rf models; mkdir models", "models"), (":", "models/m")],
)
def test_an_output_is_written_through_the_users_link(project, big, script, output, flags):
    (big / "m").write_text("mine")
    project.workflow(f"""
        params: {{n: 1}}
        tasks:
          t: {{run: '{script}; echo $n > models/m', cache: true, outputs: [{output}]}}
          use: {{run: cp models/m copy, inputs: [{output}], outputs: [copy]}}
    """)
    for n, state in (("1", "succeeded"), ("2", "succeeded"), ("1", "cached")):
        assert set(project.run(f"-pn={n}", *flags).states.values()) == {state}
        assert (project / "models").is_symlink() and (big / "m").read_text() == project.read(
            "copy"
        ) == f"{n}\n"
    assert texts(project, ".trimtab/replaced/**/*") == ["mine"]


@pytest.mark.parametrize("outputs", ["[]", "[door]"])
def test_a_link_that_a_task_or_the_store_made_leads_no_write_outside(project, other_project, outputs):
    other_project.write("model", "theirs")
    link = f"tasks: {{a: {{run: ln -s ../other door, cache: true, outputs: {outputs}}}}}"
    project.workflow(link)
    project.run()
    if outputs != "[]":
        disk.remove(project / "door")
        assert project.run().states == {"a": "cached"}
    project.workflow("tasks: {b: {run: echo ours > door/model, outputs: [door/model]}}")
    assert "outside the workflow's folder" in project.run(code=1).tasks["b"]["reason"]
    project.workflow("tasks: {b: {run: mkdir door, outputs: [door]}}")
    project.run()
    assert os.listdir(other_project.root) == ["model"] and other_project.read("model") == "theirs"


@pytest.mark.parametrize(
    ("target", "why"), [("..", "holds the workflow"), ("/not/mounted", "Is its disk mounted")]
)
def test_a_link_that_cannot_be_an_output_is_refused(project, target, why):
    (project / "models").symlink_to(target)
    project.workflow("tasks: {t: {run: mkdir -p models, outputs: [models]}}")
    assert why in project.run(code=1).tasks["t"]["reason"]
