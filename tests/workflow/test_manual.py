"""The manual's workflows, whole or in part, and what it says of them. `test_docs.py` runs the whole ones."""

import re
import shlex
import subprocess
from pathlib import Path

import jsonschema
import yaml
from support.manual import GUIDES, blocks
from support.project import REPOSITORY

from trimtab.workflow.spec import loading, tasks
from trimtab.workflow.spec.schema import SCHEMA

README, FILE = REPOSITORY / "README.md", REPOSITORY / "docs/workflows/file.md"
TASK_KEYS = SCHEMA["definitions"]["task"]["properties"]


def examples():
    for page in (README, *FILE.parent.glob("*.md")):
        inline = re.findall(rf"`((?:{'|'.join(TASK_KEYS)}): [^`]+)`", page.read_text())
        for text in (*([] if page.name in GUIDES else blocks(page, "yaml")), *inline):
            given = yaml.safe_load(text)
            if given.get("apiVersion", "").startswith("trimtab.dev/"):
                yield page, given["spec"]["workflow"]
            elif given.keys() <= TASK_KEYS.keys():
                params = dict.fromkeys(re.findall(r"\$([a-z]\w*)", text), 1)
                yield page, yaml.safe_dump({"params": params, "tasks": {"t": {"run": "x", **given}}})
            elif "tasks" in given or "task" in given or page == FILE:
                yield page, text


def test_every_example_is_valid_with_no_warning_and_suits_the_schema():
    found = list(examples())
    assert len(found) > 12
    for page, text in found:
        workflow = loading.parse(text, Path(page.name), to_run=False)
        assert not workflow.warnings
        if not workflow.roiergasias:
            jsonschema.Draft7Validator(SCHEMA).validate(yaml.safe_load(text))


def test_the_reader_the_schema_and_the_manual_know_the_same_keys():
    def listed(heading):
        table = FILE.read_text().partition(f"## {heading}\n")[2].partition("\n#")[0]
        return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (`[^|]*)", table))))

    assert listed("Top level") == set(loading.KEYS) == set(SCHEMA["properties"])
    assert listed("A task") == set(tasks.KEYS) == set(TASK_KEYS)


def test_the_readme_s_first_commands_do_what_their_comments_say(project):
    project.workflow(blocks(README, "yaml")[0])
    lines = re.findall(r"(?m)^trimtab (run.*)", blocks(README, "sh")[0])
    runs = [project.trimtab(*shlex.split(line, comments=True), "--json") for line in lines]
    assert [set(run.states.values()) for run in runs] == [{"succeeded"}, {"cached"}, {"succeeded"}]
    assert "HELLO, WORLD" in runs[0].err and "HELLO, YOU" in runs[2].err and "$who changed" in runs[2].err


def test_the_tutorial_s_commands_print_what_their_comments_say(project):
    page = FILE.with_name("tutorial.md")
    for name, script in zip(("prepare.py", "train.py"), blocks(page, "python"), strict=True):
        project.write(name, script)
    printed = []
    for language, block in re.findall(r"(?s)```(yaml|sh)\n(.*?)```", page.read_text()):
        if language == "yaml":
            project.workflow(block)
            continue
        for line in block.splitlines():
            if not line.startswith("trimtab "):
                subprocess.run(line, shell=True, cwd=project.root, check=True)
                continue
            command, expected = line.split("  # ")
            done = project.trimtab(*shlex.split(command)[1:], code=int("failed" in expected))
            printed.append(done.out + done.err)
            assert expected in printed[-1], line
    first, _, _, edited, _, _, crashed, resumed, *_ = printed
    assert "error=1.821" in first and "prepare: cached" in edited
    assert [re.findall(r"\] \| epoch (\d)", run) for run in (crashed, resumed)] == [list("123"), list("45")]
    assert round(float(project.read("saved/models/0.9.txt")), 3) == 3
