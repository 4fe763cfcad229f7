"""Where reads cannot be observed, the key covers all within the task's reach, or the task is not cached."""

import json
import os
import shutil
import socket
import sys

import pytest
from support.project import TRIMTAB
from support.unobserved import NO_SECCOMP

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every test runs unobserved")
WHOLE = "covers the whole folder, the installed packages and the environment"


def one_task(project, script):
    project.workflow(json.dumps({"tasks": {"t": {"run": script, "cache": True, "outputs": ["out"]}}}))


def test_without_seccomp_any_file_package_or_variable_is_a_miss(project, tmp_path):
    def miss():
        return project.run(prefix=NO_SECCOMP).tasks["t"]["not_cached"]

    site = project.write(".venv/lib/python3.11/site-packages/lib-1.dist-info/RECORD", "").parents[1]
    project.write(".venv/pyvenv.cfg", "")
    project.write("deep/conf", "1")
    project.write("../lib/shared.py", "N = 1")
    project.environment["PYTHONPATH"] = str(tmp_path / "lib")
    one_task(project, "cat deep/conf > out; python -c 'import shared; print(shared.N)' >> out")
    said = project.run(prefix=NO_SECCOMP).err
    assert "seccomp is not available" in said and WHOLE in said and miss() is None
    project.write("deep/conf", "2")
    assert (miss(), project.read("out")) == ("deep/conf changed", "21\n")
    project.write("../lib/shared.py", "N = 2")
    assert (miss(), project.read("out")) == (f"{tmp_path}/lib/shared.py changed", "22\n")
    project.write("deep/unread", "")
    assert miss() == "the list of files in deep changed"
    (site / "lib-1.dist-info").rename(site / "lib-2.dist-info")
    assert miss() == "package lib changed"
    (site / "new-1.dist-info").mkdir()
    assert miss() == "package new changed"
    project.environment["UNREAD"] = "1"
    assert (miss(), miss()) == ("$UNREAD changed", None)


def test_without_seccomp_a_link_that_moves_to_another_folder_is_a_miss(project):
    one_task(project, "cat a/b/latest/conf > out")
    project.write("conf", "top")
    project.write("a/conf", "below")
    link = project.write("a/b/empty", "").with_name("latest")
    # Both targets are scanned before the link is.
    for target, expected in (("..", "below"), ("../..", "top")):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        project.run(prefix=NO_SECCOMP)
        assert project.read("out") == expected


def test_without_seccomp_a_file_that_changes_meanwhile_leaves_it_uncached(project):
    project.write("conf", "old")
    one_task(project, "cat conf > out; echo newer > conf")
    assert "conf changed while it ran" in project.run(prefix=NO_SECCOMP).tasks["t"]["not_cached"]


def test_without_seccomp_the_output_of_a_task_that_it_does_not_wait_for_counts(project):
    tasks = {
        "write": {"run": "echo $word > a", "outputs": ["a"]},
        "read": {"run": "cat a > b", "cache": True, "outputs": ["b"]},
    }
    project.workflow(json.dumps({"params": {"word": None}, "tasks": tasks}))
    for word, miss in (("x", "no earlier result"), ("y", "other tasks' outputs in the folder changed")):
        ran = project.run("--jobs=1", f"-pword={word}", prefix=NO_SECCOMP)
        assert (ran.tasks["read"]["not_cached"], project.read("b")) == (miss, f"{word}\n")


def test_without_seccomp_a_chain_and_tasks_that_overlap_become_hits(project):
    overlap = "sleep 0.$n; mkdir out/$n; cp a out/$n"
    tasks = {
        "first": {"run": "echo > a", "cache": True, "outputs": ["a"]},
        "both": {"run": overlap, "matrix": {"n": [1, 2]}, "inputs": ["a"], "outputs": ["out/$n"]},
        "last": {"run": "ls out > b", "inputs": ["out"], "outputs": ["b"]},
    }
    project.workflow(json.dumps({"tasks": tasks}))
    runs = (set(project.run("--jobs=2", prefix=NO_SECCOMP).states.values()) for _ in range(8))
    assert {"cached"} in runs


def test_a_run_inside_a_task_says_that_it_cannot_observe(project):
    project.write("inner/workflow.yaml", "tasks: {t: {run: cat word > out, cache: true, outputs: [out]}}")
    outer = {"run": " ".join([*TRIMTAB, "run", "inner"]), "cache": True, "outputs": ["inner/out"]}
    project.workflow(json.dumps({"tasks": {"outer": outer}}))
    for word, said in (("a", "another program watches"), ("a", "t: cached"), ("b", "word changed")):
        project.write("inner/word", word)
        assert said in project.trimtab("run", "--no-cache").out and project.read("inner/out") == word
    assert project.run().states == {"outer": "cached"}
    project.write("inner/word", "c")
    assert project.run().tasks["outer"]["not_cached"] == "inner/word changed"


@pytest.fixture
def setuid(project, tmp_path):
    """A command that prints whether setuid worked, and the prefix for a run that is no administrator's."""
    if os.geteuid():
        return "(passwd --help > /dev/null; grep -q 'NoNewPrivs:.0' /proc/self/status) && echo 65534", ()
    program = shutil.copy(shutil.which("id"), tmp_path / "whoami")
    os.chown(program, 65534, 65534)
    os.chmod(program, 0o4755)
    return f"{program} -u", ("setpriv", "--bounding-set", "-sys_admin")


@pytest.mark.parametrize(("script", "starts"), [("{}", 1), ("bash inner.sh", 2)])
def test_a_task_that_needs_setuid_still_works(project, setuid, script, starts):
    line, prefix = setuid
    project.write("inner.sh", line)
    one_task(project, f"echo >> ../starts; ({script.format(line)}) > out")
    said = project.run(prefix=prefix).err
    assert "needs setuid" in said and WHOLE in said and project.read("out") == "65534\n"
    assert project.run(prefix=prefix).states == {"t": "cached"}
    project.run("--no-cache", prefix=prefix)
    assert len(project.read("../starts")) == starts + 1


def test_a_task_that_hands_its_work_to_a_daemon_is_not_cached(project):
    call = "import socket as s; s.socket(s.AF_UNIX).connect('../daemon')"
    own = "import socket as s; (a := s.socket(1)).bind('own'); a.listen(); s.socket(1).connect('own')"
    with socket.socket(socket.AF_UNIX) as daemon, pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.root.parent)
        daemon.bind("daemon")
        daemon.listen()
        one_task(project, f'python -c "{call}"; touch out')
        for _ in range(2):
            assert "/daemon, and what the program behind that reads" in project.run().tasks["t"]["not_cached"]
    one_task(project, f'python -c "{own}"; rm own; touch out')
    project.run()
    assert project.run().states == {"t": "cached"}


def test_a_task_that_uses_io_uring_gets_the_whole_folder_as_its_key(project):
    one_task(project, "python -c 'import ctypes; ctypes.CDLL(None).syscall(425, 1, 0)'; touch out")
    project.write("unread", "1")
    said = project.run().err
    assert "io_uring" in said and WHOLE in said and project.run().states == {"t": "cached"}
    project.write("unread", "2")
    assert project.run().tasks["t"]["not_cached"] == "unread changed"
