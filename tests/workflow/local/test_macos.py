"""What differs on macOS, as far as any system can be made to show it."""

import os

import psutil
import pytest

from trimtab.workflow.runner.process_tree import ProcessTree
from trimtab.workflow.store.backends.backend import StoreError
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import FOLDER, TreeEntry
from trimtab.workflow.store.workspace import Workspace


def ignore_case(project, name, other):
    if not (project / other).exists():
        (project / other).symlink_to(name)


def test_where_case_is_ignored_two_spellings_of_a_path_are_one_output(project):
    for name in (".trimtab", "out"):
        (project / name).mkdir()
        ignore_case(project, name, name.upper())
    template = "tasks: {a: {run: echo 1 > %s, outputs: [%s]}, b: {run: cat out/x, inputs: ['*/x']}}"
    for path in ("OUT/x", "out/x"):
        project.workflow(template % (path, path))
        assert project.trimtab("run", "--no-cache").out == "b | 1\n"
    project.workflow('tasks: {t: {matrix: {n: [é, É, "e\\u0301"]}, run: touch $n, outputs: [$n]}}')
    first, *others = project.run(code=1).tasks.values()
    assert first["state"] == "succeeded" and ["ignores case" in t["reason"] for t in others] == [True, True]


def test_where_case_is_ignored_one_stored_file_does_not_pass_for_another(project, tmp_path):
    (project / "cat").mkdir()
    ignore_case(project, "cat", "Cat")
    store = Store.at(f"file://{tmp_path}/store")
    files = {
        f"{name}/x": TreeEntry("file", 0o644, 3, store.save_bytes(name.encode())) for name in ("cat", "Cat")
    }
    workspace = Workspace(Scanner(str(project.root), Ledger()), store, None, str(tmp_path), print)
    with pytest.raises(StoreError, match="both Cat/x and cat/x"):
        workspace.write("", {"": FOLDER, "cat": FOLDER, "Cat": FOLDER} | files, {})


def test_many_tasks_at_once_fit_a_low_limit_on_open_files(project):
    project.workflow("""
        timeout: 60s
        tasks:
          t:
            matrix: {n: 12}
            run: echo $n; touch $n.up; until [ $(ls | grep -c up) = 12 ]; do sleep .1; done
    """)
    project.run("-j12", prefix=["bash", "-c", 'ulimit -Sn 24; exec "$@"', "-"])


def test_a_process_whose_environment_cannot_be_read_is_passed_over(monkeypatch):
    def refuse(_):
        raise SystemError("proc_environ returned a result with an exception set")

    monkeypatch.setattr(psutil.Process, "environ", refuse)
    assert os.getppid() in ProcessTree([os.getsid(os.getppid())], "MARK", "x").members()
