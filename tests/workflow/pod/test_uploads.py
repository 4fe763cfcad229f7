"""A checkpoint goes to the store while its task runs, and never in the middle of a save."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.project import eventually

from trimtab.workflow.pod import uploads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pods are Linux")


@pytest.fixture
def pod(tmp_path, monkeypatch):
    """Starts a script in a checkpoint's folder. `saves` gets each upload's files, `rounds` each look."""
    for name, seconds in (("INTERVAL", 0.02), ("QUIET", 0.02), ("_POLL", 0.005)):
        monkeypatch.setattr(uploads, name, seconds)
    (folder := tmp_path / "checkpoints/key").mkdir(parents=True)
    saves, rounds = [], []

    def saved(tree, stage):
        saves.append({Path(p).name: Path(stage, p).read_text() for p, e in tree.items() if e.kind == "file"})

    watcher = uploads.Uploads(str(folder.parent), str(tmp_path), saved, lambda: rounds.append(None))
    watcher.start(f"{folder}.json", {str(folder): str(folder)})
    script = (
        "exec 4>train.log 3>weights; echo 1 >&4; printf ha >&3; echo; read; printf lf >&3; exec 3>&-; read"
    )
    with subprocess.Popen(
        ["bash", "-c", script], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as task:
        task.stdout.readline()
        yield watcher, task, saves, rounds
        task.kill()
    watcher.stop(killed=False)


def test_a_file_that_is_open_for_writing_holds_the_upload_up_and_a_log_does_not(pod):
    _, task, saves, rounds = pod
    enough = len(rounds) + 5
    eventually(lambda: len(rounds) > enough)
    assert not [save for save in saves if "weights" in save]
    task.stdin.write(b"\n")
    assert eventually(lambda: [save for save in saves if "weights" in save]) == [
        {"train.log": "1\n", "weights": "half"}
    ]


@pytest.mark.parametrize("finishes", [False, True])
def test_a_task_that_a_signal_ends_in_the_middle_of_a_save_keeps_its_last_upload(pod, finishes):
    watcher, task, saves, _ = pod
    if finishes:
        task.stdin.write(b"\n")
        eventually(lambda: any("weights" in save for save in saves))
    watcher.signalling()
    task.terminate()
    watcher.stop(killed=False)
    assert watcher.was_cut_short != finishes
