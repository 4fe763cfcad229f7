"""Any file and any condition gives a result, or an error with its place."""

import contextlib
import json
import random
import re

import msgspec
import pytest
from support.caps import capped
from support.project import REPOSITORY
from support.rounds import ROUNDS

from trimtab.errors import UserError
from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.spec import condition, loading
from trimtab.workflow.spec.schema import SCHEMA
from trimtab.workflow.spec.values import BadValue

REAL = [file.read_bytes() for file in sorted(REPOSITORY.glob("examples/workflows/*/workflow.yaml"))]
REAL += [
    example
    for page in ("file", "roiergasias", "schedules")
    for example in re.findall(
        rb"(?s)```yaml\n(.*?)```", (REPOSITORY / f"docs/workflows/{page}.md").read_bytes()
    )
]
SYNTAX = [
    *(bytes([byte]) for byte in b"\0\t\n\r\x1a\x85\xff[]{}:,-?|>'\"#%@`$\\*&!"),
    *(b"&a ", b"*a", b"<<: ", b"---\n", b"...\n", b"!!str ", b"!!binary ", b"!%ff ", b"!%ED%A0%80 ", b"? "),
    *(b"%YAML 1.1\n", b"%TAG ! %C0%80\n", b'"\\ud800"', b'"\\0"', b'"\\UFFFFFFFF"', b"|9\n", b"\xff\xfe"),
    *(character.encode() for character in "\ufeff\u2028\x85\xa0²é😀"),
]
WORDS = [
    *("", ".", "..", "/", "~", "null", "true", "0", "2", "-1", "²", "1e999", "9" * 5000, "x" * 300, "é\n"),
    *("a", "b", "c", "p", "m", "d", "d/e", "d/*", "**/e", "d/[", "[z-a]", "d/$m", "$p/$m", "s3://b/d", "1s"),
    *("$", "${", "$$", "$p", "$m", "${a.r}", "${b.r}", "${a.state}", "$TRIMTAB_OUTCOME", "$TRIMTAB_ATTEMPT"),
    *("[]", "[1, 2]", '["\\u0000"]', '["\\ud800"]', '["../x"]', "s/k", "* * * * *", "0 0 L * 5#9", "UTC"),
    *("*/0 * * * *", "² * * * *", "0 0 31 2 *", "9" * 5000 + " * * * *", "#!x", "${a.r} > 1", "$m == 2"),
]
# Each is right by itself, so that many files get as far as the planner.
PLAUSIBLE = {
    "run": ["x", "echo $p", "echo ${a.r}", "echo ${b.state} ${b.r}"],
    "needs": [["a"], ["b"]],
    "inputs": [[], ["d"], ["d/*"], ["**/e"], ["$p"], ["${a.r}"], [{"u": "s3://b/d"}]],
    "outputs": [["d/e"], ["$p"], ["${a.r}"], ["d/${b.r}"], [{"o": "s3://b/d"}]],
    "matrix": [{"m": 2}, {"m": []}, {"m": "$p"}, {"m": "${a.r}"}, {"m": "${b.state}", "n": [1]}],
    "when": ["${a.r} > 1", "${a.state} != failed", "${b.state} == skipped or ${b.r}", "$p == 2"],
    "env": [{"E": "${a.r}"}, {"E": "$TRIMTAB_ATTEMPT"}],
    "image": ["i:${a.r}"],
    "allow_failure": [True],
    "retries": [1],
}


def noise(chance):
    return b"".join(chance.choice([*SYNTAX, b" ", b"tasks", chance.randbytes(2)]) for _ in range(12))


def mutant(chance):
    data = chance.choice(REAL)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(data) + 1), chance.choice(REAL)
        spliced = other[chance.randrange(len(other)) :][:40]
        new = chance.choice([b"", spliced, chance.choice(SYNTAX), chance.choice(WORDS).encode()])
        data = data[:at] + new + data[at + chance.choice([0, 0, 1, 8]) :]
    return data


def shaped_like(schema, chance):
    """Mostly the keys and the kinds of value that the schema names, filled with any words."""
    if chance.random() < 0.03:
        return chance.choice([None, [], {}, [[]], [{"a": {}}], {"a": [None]}, "a"])
    schema = (
        SCHEMA["definitions"]["task"] if "$ref" in schema else chance.choice(schema.get("anyOf", [schema]))
    )
    if keys := schema.get("properties"):
        chosen = [key for key in keys if key in schema["required"] or chance.random() < 1.5 / len(keys)]
        return {key: shaped_like(keys[key], chance) for key in chosen}
    if value := schema.get("additionalProperties"):
        return {chance.choice([*"abpm" * 20, *WORDS])[:900]: shaped_like(value, chance) for _ in range(2)}
    if item := schema.get("items"):
        return [shaped_like(item, chance) for _ in range(chance.randrange(3))]
    return chance.choice(WORDS)


def nonsense(chance):
    return json.dumps(shaped_like(SCHEMA, chance)).encode()


def plausible(chance):
    def task():
        keys = ["run", *chance.sample(list(PLAUSIBLE), chance.randrange(4))]
        return {key: chance.choice(PLAUSIBLE[key]) for key in keys}

    tasks = {"a": {"run": "x"}, "b": task(), "c": task()}
    params = {"p": chance.choice(["2", chance.choice(WORDS)])}
    return json.dumps({"params": params, "tasks": tasks, "finally": {"f": task()}}).encode()


def run_to_the_end(workflow, chance):
    planner = Planner(
        workflow, "run", "time", only=chance.sample(list(workflow.tasks), 1)[: chance.randrange(2)]
    )
    while planner.state == "running":
        for task in list(planner.waiting):
            planner.answer(task, approved=True)
        if part := planner.take(float("inf")):
            assert not [file for file in (*part.inputs, *part.outputs) if "\0" in file.path]
            result = msgspec.Raw(json.dumps(chance.choice([2, "\0", chance.choice(WORDS)])).encode())
            state = chance.choice(["succeeded", "succeeded", "cached", "failed"])
            planner.finish(part, TaskOutcome(state=state, results={"r": result}), 0)
        else:
            assert planner.waiting or planner.state != "running", "the run is stuck"


@pytest.mark.parametrize("make", [noise, mutant, nonsense, plausible])
@capped(seconds=10 * ROUNDS)
def test_any_file_is_planned_or_refused_with_a_place(tmp_path, make):
    file, planned = tmp_path / "w.yaml", 0
    for seed in range(150 * ROUNDS):
        chance = random.Random(seed)
        file.write_bytes(data := make(chance))
        try:
            run_to_the_end(loading.load(file, check_folder=seed % 4 == 0), chance)
            planned += 1
        except UserError as error:
            for line in str(error).split("\n"):
                assert re.fullmatch(rf"{re.escape(str(file))}:\d+:\d+: .{{10,2000}}", line), data
                assert line.isprintable(), data
        except BaseException as error:
            error.add_note(repr(data))
            raise
    assert planned or make is not plausible


@capped(seconds=10 * ROUNDS)
def test_any_condition_is_true_or_false_or_refused():
    operands = ["$p", "${a.state}", "'$p'", '"1"', "nan", "-inf", "1e999999999", "succeeded", "true", *WORDS]
    joints = ["==", "!=", "<", ">=", "and", "or", "and not", "or (", ") and", "=", "&&", "'", ""]
    chance, answers = random.Random(0), set()
    for _ in range(3000 * ROUNDS):
        words = [chance.choice(joints if n % 2 else operands) for n in range(chance.randint(1, 7))]
        values = {name: chance.choice(operands) for name in ("p", "a.state")}
        with contextlib.suppress(condition.BadCondition, BadValue):
            answers.add(condition.holds(condition.parse(" ".join(words)), values))
    assert answers == {True, False}
