"""A small project with code, config and data, and ways to look at what its runs recorded."""

import subprocess

from support.in_process import command
from trimtab.workflow.api import connect, lineage

WORKFLOW = """
    params:
      lr: 0.1  # The rate.
    tasks:
      prepare:
        inputs: [data/raw.csv]
        outputs: [clean.csv]
        run: sort data/raw.csv > clean.csv; ls -l > /dev/null
      train:
        inputs: [clean.csv]
        outputs: [model]
        run: sh train.sh "$lr"
"""
TRAIN = """
    mkdir model
    cat clean.csv local.conf > model/weights
    echo "$1" >> model/weights
    echo "score=$1" >> "$TRIMTAB_RESULTS"
"""


def git(project, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *words], cwd=project.root, check=True, capture_output=True)
    return done.stdout.decode().strip()


def fill(project):
    project.workflow(WORKFLOW)
    project.write("train.sh", TRAIN)
    project.write(".gitignore", "data/\nlocal.conf\nnotes.txt\n")
    project.write("data/raw.csv", "2\n1\n")
    project.write("local.conf", "depth 3\n")
    project.write("notes.txt", "my private notes\n")


def commit(project):
    git(project, "init", "-q")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "First")
    return git(project, "rev-parse", "HEAD")


def run(project, *words, code=0):
    return command(project, "run", "--json", *words, code=code).json["run"]


def recorded(project, name):
    return lineage.open_run(connect(project.root), name)


def stored_bytes(store):
    return b"\0".join(file.read_bytes() for file in store.rglob("*") if file.is_file())
