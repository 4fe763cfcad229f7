import os

import pytest
from support.in_process import command

WORKFLOW = """
    params: {trees: 1, unused: 1}
    tasks:
      train:
        env: {MODE: fast}
        run: python scripts/train.py "$trees" --config=conf.ini > out/model; echo ran >> trace
        inputs: [data]
        outputs: [out/model]
"""


@pytest.fixture
def trained(project):
    project.workflow(WORKFLOW)
    project.write(
        "scripts/train.py",
        "from lib import (\n  model,  # (it)\n)\nopen('conf.ini')\n"
        "print(model.deep.A, open('data/x').read())",
    )
    project.write("scripts/lib/__init__.py", "")
    project.write("scripts/lib/model.py", "from . import deep")
    project.write("scripts/lib/deep.py", "A = 1")
    project.write("scripts/unused.py", "A = 1")
    for path in ("data/x", "conf.ini", "requirements.txt", "uv.lock"):
        project.write(path, "1")
    command(project, "run")
    return project


def edit_keeping_size_and_mtime(file, old, new):
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


def test_an_edit_is_a_miss_with_its_reason(trained):
    for path, old, new, reason, model in [
        ("data/x", "1", "2", "data/x changed", "1 2"),
        ("scripts/lib/deep.py", "1", "2", "scripts/lib/deep.py changed", "2 2"),
        ("scripts/train.py", "(it)", "(is)", "scripts/train.py changed", "2 2"),
        ("conf.ini", "1", "2", "conf.ini changed", "2 2"),
        ("workflow.yaml", "fast", "slow", "env MODE changed", "2 2"),
        ("workflow.yaml", "echo ran", "echo run", "its script changed", "2 2"),
        ("workflow.yaml", "trees: 1", "trees: 2", "$trees changed", "2 2"),
    ]:
        assert command(trained, "run", "--json").states == {"train": "cached"}
        edit_keeping_size_and_mtime(trained / path, old, new)
        task = command(trained, "run", "--json").tasks["train"]
        assert (task["state"], task["not_cached"]) == ("succeeded", reason)
        assert trained.read("out/model") == f"{model}\n"


def test_what_does_not_matter_is_a_hit(trained):
    for path in ("data/x", "scripts/train.py", "workflow.yaml", "out/model"):
        (trained / path).touch()
    trained.write("scripts/unused.py", "A = 2")
    trained.write("data/.DS_Store", "")
    for path in ("requirements.txt", "uv.lock", "scripts/new.py", "README.md"):
        trained.write(path, "2")
    trained.workflow(WORKFLOW.replace("train:", "renamed:\n        retries: 2"))
    assert trained.run("-p", "unused=2").states == {"renamed": "cached"}
    assert trained.read("trace") == "ran\n"


def test_a_new_file_in_an_input_folder_is_a_miss_and_going_back_is_a_hit(trained):
    new = trained.write("data/new", "")
    assert trained.run().tasks["train"]["not_cached"] == "data/new changed"
    new.unlink()
    assert trained.run().states == {"train": "cached"}


def test_a_deleted_output_is_restored(trained):
    (trained / "out/model").unlink()
    assert trained.run().states == {"train": "cached"} and trained.read("out/model") == "1 1\n"


@pytest.mark.parametrize("flags", [[], ["--no-cache"], ["--isolate", "--no-cache"]])
def test_an_edited_output_is_replaced_and_the_edit_is_kept(trained, flags):
    edit_keeping_size_and_mtime(trained / "out/model", "1 1", "9 9")
    result = trained.run(*flags)
    kept = result.err.partition("It is kept in ")[2].partition("\n")[0]
    assert (trained.read("out/model"), trained.read(kept)) == ("1 1\n", "9 9\n")


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("python -m pkg.main", "pkg/main.py"),
        ("python -m pkg", "pkg/__main__.py"),
        ("python -c 'import os, mod'", "mod.py"),
        ("cd sub && python job.py", "sub/job.py"),
        ("bash outer.sh", "inner.py"),
        ("cat 'my notes.txt'", "my notes.txt"),
        ("cat conf/$size.yaml", "conf/big.yaml"),
        ("cat conf/*.yaml", "conf/big.yaml"),
        ("cat conf/{big,big}.yaml", "conf/big.yaml"),
        ("for c in big; do cat conf/$c.yaml; done", "conf/big.yaml"),
        ("D=deep/conf; cat $D/big.yaml", "deep/conf/big.yaml"),
        ("python '../my projé/mod.py'", "mod.py"),
        ("cat < mod.py", "mod.py"),
        ("PYTHONPATH=libs python -c 'import far'", "libs/far.py"),
        ("python hack.py", "libs/far.py"),
    ],
)
def test_files_that_a_script_reaches_count(project, script, path):
    project.write("outer.sh", "python inner.py")
    project.write("hack.py", "import sys\nsys.path.insert(0, 'libs')\nimport far")
    project.write(path, "# 1")
    project.workflow(f"params: {{size: big}}\ntasks:\n  t:\n    inputs: []\n    run: |\n      {script}")
    command(project, "run")
    project.write(path, "# 2")
    assert command(project, "run", "--json").tasks["t"]["not_cached"] == f"{path} changed"


def test_these_are_never_cached(project):
    cases = {
        "run: 'true'": 'it has neither "cache: true" nor "inputs"',
        "run: 'true', inputs: [], cache: false": '"cache" is false',
        "run: 'true', inputs: [], needs: [t0]": "it needs t0, which is not cached",
        "run: echo $TRIMTAB_RUN, inputs: []": "$TRIMTAB_RUN changed",
        "run: touch o; false, inputs: [], outputs: [o]": "no earlier result",
        "run: \"trap 'exit 0' TERM; sleep 60 & wait\", inputs: [], timeout: 300ms": "no earlier result",
    }
    project.workflow("tasks:\n" + "".join(f"  t{n}: {{{task}}}\n" for n, task in enumerate(cases)))
    project.run(code=1)
    assert [task["not_cached"] for task in project.run(code=1).tasks.values()] == list(cases.values())


def test_same_bytes_from_upstream_spare_downstream_but_a_bare_need_does_not(project):
    project.workflow("""
        params: {seed: 1}
        tasks:
          a: {run: ': $seed; echo same > a; echo r=1 > "$TRIMTAB_RESULTS"', inputs: [], outputs: [a]}
          by-file: {run: "true", inputs: [a]}
          by-result: {run: 'echo ${a.r}', inputs: []}
          by-need: {run: ":", inputs: [], needs: [a]}
    """)
    project.run()
    result = project.run("-p", "seed=2")
    assert list(result.states.values()) == ["succeeded", "cached", "cached", "succeeded"]
    assert result.tasks["by-need"]["not_cached"] == "task a changed"


def test_reading_upstream_from_python_puts_it_in_the_key(project):
    project.write("pick.py", "import os; print(open(os.environ['TRIMTAB_UPSTREAM']).read())")
    project.workflow("""
        params: {score: 1}
        tasks:
          a: {run: 'touch a; echo r=$score > "$TRIMTAB_RESULTS"', inputs: [], outputs: [a]}
          pick: {run: python pick.py, inputs: [a]}
    """)
    project.run()
    assert project.run("-p", "score=2").tasks["pick"]["not_cached"] == "$TRIMTAB_UPSTREAM changed"


def test_an_input_that_changes_under_a_task_is_not_cached_under_its_old_content(project):
    project.write("in", "old")
    project.workflow("tasks: {t: {run: echo new > in; cp in out, inputs: [in], outputs: [out]}}")
    assert "in changed while it ran" in project.run().err
    project.write("in", "old")
    assert project.run().states == {"t": "succeeded"}


def test_a_task_may_write_inside_the_folder_that_it_reads(project):
    project.write("data/raw", "1")
    project.workflow(
        "tasks: {t: {matrix: {n: 2}, run: cp data/raw data/out/$n, inputs: [data], outputs: [data/out/$n]}}"
    )
    project.run()
    assert set(project.run().states.values()) == {"cached"}


def test_an_edit_behind_a_linked_input_is_seen(project, tmp_path):
    (tmp_path / "far").write_text("1")
    (project / "in").symlink_to(tmp_path / "far")
    project.workflow("tasks: {t: {run: cat in, inputs: [in]}}")
    project.run()
    edit_keeping_size_and_mtime(tmp_path / "far", "1", "2")
    assert project.trimtab("run", "--isolate").out == "t | 2\n"


def test_a_dry_run_foresees_the_run_and_writes_nothing(project):
    project.workflow("""
        params: {p: 1}
        tasks:
          a: {run: mkdir -p d/e; echo 1 > d/e/x, inputs: [], outputs: [d]}
          b: {run: cat d/e/* > b, inputs: [d/*/x], outputs: [b]}
          c: {run: echo $p > c, inputs: [b, d], outputs: [c]}
          e: {run: cat c, inputs: [c]}
          never: {run: x, needs: [e], when: $p == 0}
    """)
    assert project.run("--dry-run").tasks["a"]["not_cached"] == "no earlier result"
    assert os.listdir(project.root) == ["workflow.yaml"]
    project.run()
    os.rename(project / "d", project / "moved")
    project.write("b", "edited")
    before = {path: path.stat().st_mtime_ns for path in project.root.rglob("*")}
    assert list(project.run("--dry-run").states.values()) == ["cached"] * 4 + ["skipped"]
    table, moved = project.trimtab("run", "--dry-run", "-pp=2").out.split("\n\n")
    rows = [line.split(maxsplit=1)[1] for line in table.splitlines()]
    assert moved.split(":")[1].split() == ["b"]
    assert [" ".join(row.split()) for row in rows[1:5]] == [
        "cached",
        "cached",
        "run $p changed",
        "may run after c",
    ]
    assert before == {path: path.stat().st_mtime_ns for path in project.root.rglob("*")}
