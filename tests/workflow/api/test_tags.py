"""Tags, and finding runs, in one folder with no shared store."""

import pytest
from support.in_process import command

import trimtab
from trimtab import UserError
from trimtab.workflow.api import connect

FILE = """
    name: fit
    params: {lr: 1}
    tasks:
      prepare: {run: echo prepared | tee data, inputs: [], outputs: [data]}
      train:
        run: echo "model $lr" > model; echo "accuracy=0.$lr" > "$TRIMTAB_RESULTS"
        inputs: [data]
        outputs: [model]
"""


@pytest.fixture
def runs(project):
    """Three runs, oldest first. The later two have `prepare` from the first one's cache."""
    project.workflow(FILE)
    return [command(project, "run", "--json", "-p", f"lr={lr}").json["run"] for lr in (7, 9, 8)]


def test_a_tag_stands_for_its_run_and_keeps_it_and_what_it_needs_from_gc(project, runs):
    first, best, last = runs
    assert command(project, "tag", best, "best").out == f"Tagged {best} as best.\n"
    assert command(project, "tag", "best", "v1.0", "--json").json["tags"] == [
        {"tag": "best", "run": best},
        {"tag": "v1.0", "run": best},
    ]
    assert command(project, "runs").out.splitlines()[2].split()[:2] == [best, "best,v1.0"]
    assert "Tagged best, v1.0." in command(project, "status", "best").out

    assert command(project, "gc", "--keep=0", "--older-than=0s", "--max-size=1B").out.split("\n")[0] == first
    assert command(project, "gc", "--keep=0").out.startswith("Removed 0 runs")
    assert command(project, "logs", "best", "prepare").out == "prepared\n"
    command(project, "outputs", "best", "--to", "best")
    assert project.read("best/model") == "model 9\n"
    with pytest.raises(UserError, match="there is no run"):
        command(project, "status", first)
    # A folder has the tag's name now, and the word still means the run.
    with pytest.raises(UserError, match=f"{best} has succeeded and has a tag"):
        command(project, "run", "--resume", "best")

    with pytest.raises(UserError, match=f"{best} already has the tag .* add --move"):
        command(project, "tag", last, "best")
    assert f"from {best} to {last}" in command(project, "tag", "--move", last, "best").out
    command(project, "tag", "--remove", "v1.0")
    assert command(project, "tag").out.split() == ["TAG", "RUN", "best", last]
    assert command(project, "gc", "--keep=0").out.split("\n")[0] == best


def test_a_tag_is_never_mistaken_for_a_run_a_task_a_path_or_another_tag(project, runs):
    engine = connect(project.root)
    engine.tag(runs[0], "Best")
    for name, words in {
        runs[1]: "the name of a run",
        "fit-bcdfg": "a later run could get that name",
        "best": 'only in case from the tag "Best"',
        **dict.fromkeys(("", "../x", "a b", "-a", "é", "a\n", "a" * 64, None), "Use up to 63"),
    }.items():
        with pytest.raises(UserError, match=words):
            engine.tag(runs[0], name)
    with pytest.raises(UserError, match=r'no tag "Bets".*Did you mean "Best"'):
        engine.untag("Bets")
    with pytest.raises(UserError, match="To set a tag, name the run first"):
        command(project, "tag", "winner")
    engine.tag(runs[0], "train")
    with pytest.raises(UserError, match="both a tag and a task"):
        command(project, "logs", "train")
    assert command(project, "logs", "train", "prepare").out == "prepared\n"


def test_runs_are_filtered_sorted_and_compared_from_the_command_line_and_from_python(project, runs):
    first, best, last = runs
    listed = command(project, "runs", "--where", "accuracy > 0.75", "--sort", "accuracy", "--json").json
    assert [run["run"] for run in listed["runs"]] == [last, best]
    assert command(project, "runs", "--sort", "-accuracy", "--limit", "1").out.count(best) == 1
    assert command(project, "runs", "--where", "lr > 9").err == "No run matches.\n"
    assert "use --limit 5" in project.trimtab("runs", "-n", "5", code=2).err

    found = trimtab.Project(project.root)
    top = found.runs(where="accuracy > 0.75", sort="-accuracy")[0]
    top.tag("best")
    assert top == found.get("best") != found.get(last) and top != best and top.tags == ["best"]
    assert [run.name for run in sorted({*found.runs(), top})] == runs
    with pytest.raises(UserError, match="pass move=True"):
        found.get(first).tag("best")
    found.get(first).tag("best", move=True)
    with pytest.raises(UserError, match="has no tag"):
        top.untag("best")
    found.get("best").untag("best")
    assert found.runs(where="tag == best") == []


def test_a_resume_does_not_replace_the_outputs_of_a_tagged_success(project):
    project.workflow("tasks: {t: {run: cp code model, inputs: [code], outputs: [model]}}")
    project.write("code", "1")
    best = command(project, "run", "--json").json["run"]
    command(project, "tag", best, "best")
    project.write("code", "2")
    with pytest.raises(UserError, match="has succeeded and has a tag"):
        command(project, "run", "--resume", "best")
    assert command(project, "run", "--json", "--resume").json["run"] != best
    command(project, "gc", "--keep=0")
    command(project, "outputs", "best", "--to", "fetched")
    assert project.read("fetched/model") == "1"
