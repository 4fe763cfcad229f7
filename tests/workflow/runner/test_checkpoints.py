"""When an attempt may go on from what an earlier one saved."""

import json

import pytest
from support.project import eventually
from support.unobserved import NO_SECCOMP

# It saves a line at each attempt, and fails until ../go exists, which no record of a checkpoint holds.
TRAIN = """
    read -r setting < settings.anything
    mkdir -p out
    echo "$1 $setting" | tee -a "$TRIMTAB_CHECKPOINT/steps" >> out/checkpoint-500
    cmp "$TRIMTAB_CHECKPOINT/steps" out/checkpoint-500 || exit 9
    if [ -e ../hang ]; then echo > ../ready; sleep 300; fi
    [ -e ../go ]
"""


@pytest.fixture
def trainer(project, tmp_path):
    project.write("settings.anything", "a\n")
    # An isolated task's ".." is not the project's.
    project.script = TRAIN.replace("../", f"{tmp_path}/")
    project.write("train.sh", project.script.replace("$1", "old"))
    task = {"run": "bash train.sh", "cache": True, "outputs": ["out"], "checkpoint": ["out"]}
    project.workflow(json.dumps({"tasks": {"t": task}}))
    return project


def steps(project):
    return project.read("out/checkpoint-500").splitlines()


def finish(project, *flags, **options):
    project.write("../go", "")
    return project.run("--resume", *flags, **options)


MODES = pytest.mark.parametrize(
    ("flags", "prefix"),
    [((), ()), (("--isolate",), ()), ((), NO_SECCOMP)],
    ids=["plain", "isolated", "unobserved"],
)


@MODES
def test_with_no_change_it_goes_on_and_the_result_is_cached(trainer, flags, prefix):
    trainer.run(*flags, code=1, prefix=prefix)
    finish(trainer, prefix=prefix)
    assert steps(trainer) == ["old a"] * 2
    assert trainer.run(prefix=prefix).states == {"t": "cached"}


@MODES
def test_after_a_change_of_settings_in_any_format_it_starts_empty(trainer, flags, prefix):
    trainer.run(*flags, code=1, prefix=prefix)
    trainer.write("settings.anything", "b\n")
    said = finish(trainer, prefix=prefix).err
    assert "settings.anything changed since its checkpoint was saved, so it starts afresh" in said
    assert steps(trainer) == ["old b"]
    kept = trainer.root.glob(".trimtab/runs/*/unfinished/**/checkpoint-500")
    assert [path.read_text() for path in kept] == ["old a\n"]
    assert trainer.run(prefix=prefix).states == {"t": "cached"}


@MODES
def test_after_a_change_of_code_it_goes_on_and_is_never_cached(trainer, flags, prefix):
    trainer.run(*flags, code=1, prefix=prefix)
    trainer.write("train.sh", trainer.script.replace("$1", "new"))
    said = trainer.run("--resume", code=1, prefix=prefix).err
    assert "train.sh changed since its checkpoint was saved. It goes on" in said
    assert "went on from a checkpoint" in finish(trainer, prefix=prefix).tasks["t"]["not_cached"]
    assert steps(trainer) == ["old a", "new a", "new a"]
    assert trainer.run(prefix=prefix).states == {"t": "succeeded"} and steps(trainer) == ["new a"]


@pytest.mark.parametrize("flags", [(), ("--isolate",)], ids=["plain", "isolated"])
@pytest.mark.parametrize(
    ("before", "after", "count"),
    [
        ("a.yaml", "b.yaml", 1),
        ("a.yaml", "a.yaml --with=b.yaml", 1),
        ("*.yaml", "a.yaml", 1),
        ("a.yaml", "a.yaml --quiet", 2),
        ("$(cp a.yaml made.toml)", "$(cp a.yaml made.toml) --quiet", 2),
    ],
)
def test_it_starts_empty_if_its_script_names_other_settings(trainer, flags, before, after, count):
    trainer.write("a.yaml", "a")
    trainer.write("b.yaml", "b")
    text = trainer.read("workflow.yaml")
    trainer.workflow(text.replace("train.sh", f"train.sh {before}"))
    trainer.run(*flags, code=1)
    trainer.workflow(text.replace("train.sh", f"train.sh {after}"))
    assert ("its use of" in finish(trainer).err) == (count == 1)
    assert len(steps(trainer)) == count


@pytest.mark.parametrize(("setting", "found"), [("a", ["old a"] * 2), ("b", ["old b"])])
def test_the_same_holds_after_trimtab_was_killed(trainer, setting, found):
    hang = trainer.write("../hang", "")
    run = trainer.start("run")
    trainer.wait_for("../ready")
    eventually(lambda: list(trainer.root.glob(".trimtab/runs/*/checkpoints/*.json")))
    run.process.kill()
    hang.unlink()
    trainer.write("settings.anything", f"{setting}\n")
    finish(trainer)
    assert steps(trainer) == found


def test_a_users_file_in_a_checkpoint_that_no_longer_applies_is_kept_for_good(trainer):
    trainer.run(code=1)
    trainer.write("out/notes", "mine")
    trainer.run("--resume", code=1)
    trainer.write("settings.anything", "b\n")
    finish(trainer)
    assert [path.name for path in trainer.root.glob(".trimtab/replaced/*/out/*")] == ["notes"]


def test_a_retry_gets_its_outputs_back(trainer):
    trainer.workflow(trainer.read("workflow.yaml").replace('"cache"', '"retries": 1, "cache"'))
    trainer.run(code=1)
    assert steps(trainer) == ["old a"] * 2


def test_a_plain_run_says_how_to_resume_and_leaves_the_checkpoint_for_that(trainer):
    first = trainer.run(code=1).json["run"]
    assert f"trimtab run --resume {first}" in trainer.run(code=1).err and steps(trainer) == ["old a"]
    finish(trainer, first)
    assert steps(trainer) == ["old a"] * 2


def test_what_only_an_earlier_attempt_read_counts_for_the_result(project):
    project.write("start", "1")
    script = 's=$TRIMTAB_CHECKPOINT/s; [ -e "$s" ] || { cp start "$s"; exit 1; }; cp "$s" out'
    project.workflow(json.dumps({"tasks": {"t": {"run": script, "cache": True, "outputs": ["out"]}}}))
    project.run(code=1)
    project.run("--resume")
    assert project.run().states == {"t": "cached"}
    project.write("start", "2")
    assert project.run(code=1).tasks["t"]["not_cached"] == "start changed"


def test_checkpoint_must_name_outputs(project):
    project.workflow("tasks: {t: {run: x, outputs: [out], checkpoint: [ou]}}")
    assert 'Did you mean "out"?' in project.trimtab("validate", code=2).err
