import hashlib
import json
import shutil
import subprocess
import sys

import pytest
from support.in_process import command
from support.lineage import commit, fill, recorded, run, stored_bytes
from support.project import TRIMTAB, Project

import trimtab
from trimtab.errors import UserError
from trimtab.workflow.lineage import origin, pinning
from trimtab.workflow.spec import loading


def test_a_teammate_finds_the_best_run_sees_why_it_is_better_and_reproduces_it(
    project, other_project, tmp_path
):
    fill(project)
    commit(project)
    for each in (project, other_project):
        each.environment["TRIMTAB_STORE"] = f"file://{tmp_path}/store"
    worse = run(project)
    project.write("train.sh", project.read("train.sh") + "echo tuned >> model/weights")
    project.write("local.conf", "depth 4\n")
    project.write("data/raw.csv", "3\n1\n")
    project.write("unused.py", "\x1b[2J\n")
    run(project, "-p", "lr=0.90")
    weights = project.read("model/weights")
    run(project, "-p", "lr=0.5")
    shutil.rmtree(project.root)

    best = command(other_project, "runs", "--json", "--where", "score > 0.8").json["runs"][0]["run"]
    found = command(other_project, "diff", worse, best, "--json").json
    assert found["params"] == [{"name": "lr", "a": "0.1", "b": "0.90"}]
    assert found["results"] == [{"name": "train.score", "a": "0.1", "b": "0.90"}]
    assert [(c["path"], c["read"]) for c in found["code"]] == [
        ("local.conf", True),
        ("train.sh", True),
        ("unused.py", False),
    ]
    assert found["code"][0]["diff"] == "--- a/local.conf\n+++ b/local.conf\n@@ -1 +1 @@\n-depth 3\n+depth 4\n"
    assert found["code"][1]["diff"].endswith("+echo tuned >> model/weights\n\\ No newline at end of file\n")
    digests = [hashlib.sha256(text).hexdigest() for text in (b"2\n1\n", b"3\n1\n")]
    assert [(c["name"], c["a"]["digest"], c["b"]["digest"]) for c in found["data"]] == [
        ("data/raw.csv", *digests)
    ]
    assert found["git"] == [{"name": "uncommitted", "a": None, "b": "train.sh, unused.py"}]
    assert found["packages"] == found["hardware"] == found["notes"] == []
    shown = command(other_project, "diff", worse, best).out
    assert "+depth 4" in shown and "0.90" in shown and digests[1][:12] in shown and "\x1b" not in shown
    assert "Nothing that is recorded differs" in command(other_project, "diff", best, best).err

    with Project(tmp_path / "again") as again:
        told = command(other_project, "checkout", best, "--to", str(again.root))
        assert told.out == f"cd {again.root} && trimtab run\n"
        assert "lr: 0.90  # The rate." in again.read("workflow.yaml")
        assert command(again, "run", "--json").states == {"prepare": "succeeded", "train": "succeeded"}
        assert again.read("model/weights") == weights
        with pytest.raises(UserError, match="nothing is overwritten"):
            command(other_project, "checkout", worse, "--to", str(again.root))
        assert again.read("local.conf") == "depth 4\n"
        traced = command(other_project, "lineage", str(again / "model/weights"), "--json").json
        assert (traced["run"], traced["task"]) == (best, "train")


def test_checkout_brings_large_data_only_if_it_is_the_same(project, tmp_path):
    project.workflow(
        "tasks: {sum: {inputs: [big.bin, data], outputs: [out/sum], run: cksum big.bin data/* > out/sum}}"
    )
    for name in ("data", "out"):
        (tmp_path / name).mkdir()
        (project / name).symlink_to(tmp_path / name)
    (tmp_path / "data/part").write_bytes(bytes(2**22 + 2))
    (project / "big.bin").write_bytes(big := bytes(2**22 + 1))
    made = trimtab.Project(project.root).get(run(project))
    copy = made.checkout(tmp_path / "same")
    assert (copy / "big.bin").read_bytes() == big and not (copy / "big.bin").is_symlink()
    assert (copy / "data").readlink() == tmp_path / "data"
    assert not (copy / "out").is_symlink(), "a run there would replace the user's own outputs"
    (project / "big.bin").write_bytes(b"x" + big[1:])
    with pytest.raises(
        UserError, match=f"big.bin \\(4,194,305 bytes, SHA-256 {hashlib.sha256(big).hexdigest()}"
    ):
        made.checkout(tmp_path / "changed")
    assert not (tmp_path / "changed/big.bin").exists() and (tmp_path / "changed/workflow.yaml").exists()


def test_code_beside_the_workflow_s_folder_is_checked_out_with_it(project, tmp_path):
    project.write("shared/say.sh", "echo shared\n")
    project.write(
        "flows/a/workflow.yaml", "tasks: {a: {inputs: [], outputs: [x], run: sh ../../shared/say.sh > x}}"
    )
    commit(project)
    for state in ("succeeded", "cached"):
        assert command(project, "run", "flows/a", "--json").states == {"a": state}
        told = command(project, "checkout", "-C", "flows/a", "--to", str(tmp_path / state))
        assert told.out == f"cd {tmp_path}/{state}/flows/a && trimtab run\n"
        assert (tmp_path / state / "shared/say.sh").read_text() == "echo shared\n"
    assert "../../shared/say.sh" in command(project, "lineage", "-C", "flows/a", "flows/a/x").out


def test_a_damaged_record_writes_nothing_outside_the_folder_and_an_old_run_says_what_it_lacks(
    project, tmp_path
):
    fill(project)
    made, file = recorded(project, name := run(project)), project / ".trimtab/runs"
    summary = json.loads((file := file / name / "run.json").read_text())
    entry = made.files["train.sh"]
    made.origin.data = made.store.save_bytes(
        origin.encode({"../escaped": [entry.size, entry.content, 0o644]})
    )
    file.write_text(json.dumps(summary | {"origin": made.store.save_bytes(origin.encode(made.origin))}))
    with pytest.raises(UserError, match="is refused"):
        command(project, "checkout", name, "--to", str(tmp_path / "copy"))
    assert not (tmp_path / "escaped").exists()
    file.write_text(json.dumps(summary | {"origin": None}))
    with pytest.raises(UserError, match="has no record of what it started from"):
        command(project, "checkout", name, "--to", str(tmp_path / "old"))
    assert command(project, "lineage", "clean.csv").out.startswith(f"clean.csv  made by prepare in {name}")
    found = command(project, "diff", name, run(project, "-p", "lr=2"))
    assert "train.score" in found.out and "Only params and results are known" in found.err


@pytest.mark.parametrize(
    ("params", "given"),
    [
        ("\n  a:\n  b: x", {"a": "1", "b": "é: #$b, 'q'\nnext"}),
        (" {a: 1, b: x}", {"a": "", "b": "1,2"}),
        ("\n  a:\n  - 1\n  - 2\n  # Why.\n  b: |\n    x", {"a": "[3, 4]", "b": "null"}),
        ("\n  a: {size: 1, name: '1.10'}\n  b: x", {"a.size": "64", "a.name": "1.20"}),
        (" defaults.yaml", {"a.size": "64", "b": "y"}),
        ("\n  - defaults.yaml\n  - {b: z}", {"b": "y"}),
    ],
)
def test_any_params_become_the_defaults(project, params, given):
    project.write("defaults.yaml", "a: {size: 1}\nb: x\n")
    file = project / "workflow.yaml"
    file.write_text(f"params:{params}\ntasks: {{t: {{run: echo $a $b}}}}\n")
    wanted = loading.load(file, given).values
    assert pinning.pin(file, given) == {}
    assert loading.load(file).values == wanted and project.read("defaults.yaml") == "a: {size: 1}\nb: x\n"


def test_a_param_that_shares_its_default_stays_a_flag(project):
    file = project.workflow("params: {a: &same 1, b: *same}\ntasks: {t: {run: echo $a $b}}")
    assert pinning.pin(file, {"b": "2"}) == {"b": "2"}
    assert loading.load(file).params == {"a": "1", "b": "1"}


def test_lineage_names_the_run_that_really_made_a_renamed_file(project, tmp_path):
    fill(project)
    more = '  publish: {inputs: [model], outputs: [best], run: "cp model/weights best; : ${train.score}"}\n'
    project.workflow(project.read("workflow.yaml") + more)
    head, first = commit(project), run(project)
    second = run(project, "-p", "lr=0.5")
    run(project, "-p", "lr=0.5")
    shutil.copy(project / "model/weights", tmp_path / "renamed")
    shutil.copytree(project / "model", tmp_path / "folder")
    found = trimtab.Project(project.root).lineage(tmp_path / "renamed")
    assert (found["run"], found["task"], found["output"]) == (second, "train", "model/weights")
    train, prepare = found["steps"]
    assert (train["values"], train["commit"]) == ({"lr": "0.5"}, head)
    assert [(i["path"], i["step"]) for i in train["inputs"]] == [
        ("clean.csv", 1),
        ("local.conf", None),
        ("train.sh", None),
    ]
    assert (prepare["run"], [each["path"] for each in prepare["inputs"]]) == (first, ["data/raw.csv"])
    assert command(project, "lineage", str(tmp_path / "folder"), "--json").json["output"] == "model"
    lines = [line.partition(",")[0] for line in command(project, "lineage", "best").out.splitlines()]
    assert lines[:3] == [
        f"best  made by publish in {second}",
        f"  model  made by train in {second}",
        f"    clean.csv  made by prepare in {first}",
    ]
    assert lines[-1] == f"  ${{train.score}}  made by train in {second}"
    for path, message in (("train.sh", "no run in .* made train.sh"), ("gone", "no such file")):
        with pytest.raises(UserError, match=message):
            command(project, "lineage", path)


def test_a_task_that_dies_on_a_breakpoint_says_so_and_debug_stops_there(project, tmp_path):
    project.workflow("""
        params: {lr: 0.1}
        tasks:
          prepare: {outputs: [clean.csv], run: 'echo "rows $lr" > clean.csv; echo n=7 > "$TRIMTAB_RESULTS"'}
          train:
            inputs: [clean.csv]
            outputs: ["models/$seed"]
            matrix: {seed: [1, 2]}
            env: {ROWS: "${prepare.n}"}
            run: python train.py "$seed"
    """)
    project.write(
        "train.py",
        """
        import os, sys
        seen = [open("clean.csv").read().strip(), os.environ["ROWS"], sys.argv[1]]
        if sys.argv[1] == "2":
            breakpoint()
        os.mkdir(f"models/{sys.argv[1]}")
    """,
    )
    failed = command(project, "run", "--json", "-p", "lr=0.5", code=1)
    name = failed.json["run"]
    assert failed.tasks["train[seed=2]"]["reason"].endswith(f"trimtab debug {name} 'train[seed=2]'")
    project.write("train.py", "edited since")
    project.write("clean.csv", "edited since")
    (scratch := tmp_path / "scratch").mkdir()

    def debug(typed, *words):
        environment = project.environment | {"SHELL": "/bin/sh", "TMPDIR": str(scratch)}
        options = {"cwd": project.root, "env": environment, "capture_output": True, "text": True}
        return subprocess.run([*TRIMTAB, "debug", *words], input=typed, check=True, **options)

    assert "['rows 0.5', '7', '2']" in debug("p seen\nc\n", "--rerun").stdout
    assert list(scratch.iterdir()) == []
    told = debug(
        "rerun && rerun && ls models && echo $seed && echo '# mended' >> train.py", name, "train[seed=1]"
    )
    assert told.stdout == "1\n1\n" and "is kept, because train.py changed" in told.stderr
    assert next(scratch.glob("*/train.py")).read_text().endswith("# mended\n")
    assert project.read("train.py") == "edited since"


@pytest.mark.parametrize("way", ["variable", "install"])
def test_debug_and_checkout_import_the_run_s_package_and_not_today_s(project, tmp_path, way):
    project.write("src/own.py", "version = 1")
    if way == "variable":
        project.environment["PYTHONPATH"] = str(project / "src")
    else:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
        [site] = tmp_path.glob("venv/lib/*/site-packages")
        (site / "own.pth").write_text(f"{project / 'src'}\n", encoding="utf-8")
        project.environment["PATH"] = f"{tmp_path}/venv/bin:{project.environment['PATH']}"
    project.workflow("""
        tasks:
          t:
            env: {DB_PASSWORD: abcdefgh1234}
            run: python -B -c 'import own; print(own.version)'; echo $DB_PASSWORD
    """)
    name = run(project)
    project.write("src/own.py", "version = 22")
    assert project.trimtab("debug", name, "t", "--rerun").out == "1\nabcdefgh1234\n"
    line = command(project, "checkout", name, "--to", str(tmp_path / "copy")).out
    assert subprocess.check_output(line, shell=True, env=project.environment) == b"t | 1\nt | abcdefgh1234\n"


def test_diff_shows_that_a_variable_differs_though_its_value_is_not_recorded(project):
    project.workflow("params: {api_key: x}\ntasks: {t: {run: 'test $FLAVOR$api_key', cache: true}}")
    names = []
    for flavor in ("lime-green", "plum-red", "lime-green"):
        project.environment["FLAVOR"] = flavor
        names.append(run(project, "-papi_key=abcdefgh"))
    changed, same = (command(project, "diff", names[0], other, "--json").json for other in names[1:])
    assert [change["name"] for change in changed["variables"]] == ["FLAVOR"] and not same["variables"]
    assert b"lime" not in stored_bytes(project / ".trimtab")
    assert (project / f".trimtab/runs/{names[0]}/run.json").stat().st_mode & 0o077 == 0
