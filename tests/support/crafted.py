"""Specs that fit in a Workflow and would cost seconds to check, and large ones that must be accepted."""

import base64
import json
import zlib


def many(count, prefix="t", **keys):
    """So many tasks, with each one's number in place of "#"."""
    task = json.dumps({"run": "x", **keys})
    return {f"{prefix}{n}": json.loads(task.replace("#", str(n))) for n in range(count)}


def named(count, value):
    return {f"v{n}": value for n in range(count)}


def spec(workflow, **fields):
    text = workflow if isinstance(workflow, str) else json.dumps(workflow, separators=(", ", ": "))
    return {"workflow": text, "store": "s3://bucket", **fields}


def one(top=None, **keys):
    return spec({**(top or {}), "tasks": many(1, **keys)})


def two(writer, reader):
    return spec({"tasks": many(1, "w", **writer) | many(1, "r", **reader)})


def aliased(anchor, task, count=1500):
    return spec(f"x-a: &a {json.dumps(anchor)}\ntasks:\n" + "".join(f" t{n}: {task}\n" for n in range(count)))


def finished(data):
    return one() | {"finished": base64.b64encode(zlib.compress(data)).decode()}


SWEEP = {"matrix": {"i": 50_000}, "outputs": ["o/$i"]}
LONG = "ab" * 95
CRAFTED = {
    "keys of a param": lambda: one({"params": {"p": named(20_000, 1)}}),
    "items of a param": lambda: one({"params": {"p": [[[1]]] * 20_000}}),
    "a file of params": lambda: (
        one({"params": ["p.json"] * 100}) | {"paramFiles": {"p.json": json.dumps(named(500, 1))}}
    ),
    "keys of a matrix": lambda: one(
        matrix={"c": [{"a": named(3000, 1)}]}, run=" ".join(f"${{c.a.v{n}}}" for n in range(500))
    ),
    "values": lambda: spec("x-a: [" + "a," * 450_000 + "]"),
    "empty lists": lambda: spec("x-a: [" + "[]," * 300_000 + "]"),
    "documents": lambda: spec("---\n" * 200_000),
    "directives": lambda: spec("".join(f"%TAG !{n}! a\n" for n in range(60_000)) + "---\na: b"),
    "top-level keys": lambda: spec({f"x-{n}": 1 for n in range(12_000)}),
    "tasks": lambda: spec({"tasks": many(30_000) | {"last": {}}}),
    "fewer tasks": lambda: spec({"tasks": many(2400, retries=1) | {"last": {}}}),
    "aliased variables": lambda: aliased(named(500, "x"), "{run: x, env: *a}"),
    "aliased needs": lambda: aliased(["t0"] * 1000, "{run: x, needs: *a}"),
    "aliased inputs": lambda: aliased(list(named(1000, "")), "{run: x, inputs: *a}"),
    "aliased pods": lambda: aliased({"spec": {"tolerations": [{"key": "a"}] * 90}}, "{run: x, pod: *a}"),
    "aliased scripts": lambda: aliased("$a " * 10_000, "{run: *a}"),
    "aliased durations": lambda: aliased("1s" * 10_000, "{run: x, grace: *a}"),
    "default variables": lambda: spec({"env": named(1000, "$TRIMTAB_RUN"), "tasks": many(1500)}),
    "default volumes": lambda: spec({"volumes": named(1000, {}), "tasks": many(1500)}),
    "quotes in a script": lambda: one(run="''" * 450_000 + "$TRIMTAB_OUTCOME"),
    "escaped quotes": lambda: one(run='"' + '\\"' * 50_000 + "$TRIMTAB_OUTCOME"),
    "heredocs": lambda: one(run="$TRIMTAB_OUTCOME <<'" + "a" * 100_000 + "\n" * 200_000),
    "axes by mentions": lambda: one(matrix=named(2000, 1), inputs=["$TRIMTAB_RUN" * 15_000]),
    "arithmetic": lambda: one(run="((" + "a " * 100_000 + ")) $TRIMTAB_OUTCOME"),
    "unset variables": lambda: one({"params": named(2000, "")}, run=" ".join(f"$q{n}" for n in range(9000))),
    "results": lambda: spec(
        {"tasks": many(1) | many(1, "u", image="".join(f"${{t0.r{n}}}" for n in range(9000)))}
    ),
    "conditions": lambda: spec({"params": {"p": 1}, "tasks": many(90, when="$p==#" + " or $p==1" * 1000)}),
    "a condition for each instance": lambda: one(matrix={"i": 100_000}, when="$i<0" + " or $i<0" * 1000),
    "a long value in a condition": lambda: one(
        {"params": {"p": "1" * 500_000}}, matrix={"i": 1000}, when="$i==" + "$p" * 30
    ),
    "a matrix from a result": lambda: two(
        {}, {"matrix": {"i": "${w0.n}"}, "when": "$i<0" + " or $i<0" * 1000}
    ),
    "axes": lambda: one(matrix={"none": [], **named(30, 99_999)}),
    "a list in a param": lambda: one({"params": {"p": str(list(range(120_000)))}}, matrix={"i": "$p"}),
    "paths of a sweep": lambda: one(matrix={"i": 100_000}, outputs=[f"{n}/$i" for n in range(30)]),
    "a sweep and a typo": lambda: two(SWEEP, {"needs": ["w"]}),
    "a sweep and a cycle": lambda: two(SWEEP | {"needs": ["r0"]}, {"inputs": ["o"]}),
    "a sweep with no store": lambda: one(**SWEEP) | {"store": None},
    "a clash of late instances": lambda: one(matrix={"a": 300, "b": 330}, outputs=["o/$a$b"]),
    "a clash with a late instance": lambda: two(SWEEP, {"outputs": ["o/49999/x"]}),
    "a cycle through a late instance": lambda: two(SWEEP | {"needs": ["r0"]}, {"inputs": ["o/49999"]}),
    "a late instance in a volume": lambda: one(**SWEEP, volumes={"o/49999": {"claim": "c"}}),
    "a late instance that reads its output": lambda: one(**SWEEP, inputs=["o/49999"]),
    "a late value that leaves the folder": lambda: one(
        matrix={"i": [*range(99), ".."], "j": 900}, outputs=["$i/$j"]
    ),
    "a late value that is long": lambda: one(
        matrix={"i": [*range(99), "a" * 9000], "j": 900}, outputs=["$i/$j"]
    ),
    "late values that name one folder": lambda: two(
        SWEEP, {"matrix": {"j": [*range(99), *("./" * n + "o" for n in range(60))]}, "inputs": ["$j"]}
    ),
    "readers of a sweep": lambda: spec({"tasks": many(1, "w", **SWEEP) | many(900, needs=["w0"])}),
    "globs of a sweep": lambda: two(SWEEP, {"matrix": {"j": 5000}, "inputs": ["o/*.$j"]}),
    "globs by outputs": lambda: spec(
        {"tasks": many(400, outputs=["o/#"]) | many(400, "u", inputs=["o/*.#"])}
    ),
    "recursive globs": lambda: spec(
        {"tasks": many(100, outputs=["#/" + "a/" * 50]) | many(100, "u", inputs=["**/a/**/a/**/a/**/#"])}
    ),
    "brackets in a glob": lambda: two({"outputs": ["a"]}, {"inputs": ["[" * 8000]}),
    "ranges in a glob": lambda: two({"outputs": ["a"]}, {"inputs": ["[!-\uffee]" + "[a-\uffee]" * 1500]}),
    "long names by globs": lambda: two(
        {"outputs": [f"{'a' * 8000}{n}" for n in range(60)]}, {"inputs": [f"*{'a' * 4000}b*"]}
    ),
    "mistyped names": lambda: spec({"tasks": many(1000, LONG, needs=[f"{LONG}x#"])}),
    "few mistyped names": lambda: spec({"tasks": many(20, LONG[:90], needs=[f"{'ba' * 45}x#"])}),
    "mistyped keys": lambda: one(pod={"spec": {f"tolerations{n}X": 1 for n in range(9000)}}),
    "mistyped params": lambda: (
        one({"params": named(2000, "")}) | {"params": {f"w{n}": "" for n in range(900)}}
    ),
    "only": lambda: one() | {"only": [f"t0[{n}]" for n in range(80_000)]},
    "only of a sweep": lambda: one(matrix={"i": 100_000}) | {"only": [f"t0[i=-{n}]" for n in range(100)]},
    "finished records": lambda: finished(b"[" + b'{"name":"","task":"","state":"cached"},' * 1_500_000),
    "finished spaces": lambda: finished(b" " * 2**26),
}
_STAGE = {"matrix": {"i": 5000}, "run": 'python train.py "$i" > "$TRIMTAB_RESULTS"'}
LARGE = {
    "a sweep of 5,000 in stages": lambda: spec(
        {
            "tasks": {
                "train": _STAGE | {"inputs": ["data", "*.py"], "outputs": ["models/$i", "logs/$i.txt"]},
                "score": _STAGE
                | {"inputs": ["models/$i/*.pt"], "outputs": ["scores/$i.csv"], "when": "$i > 0"},
                **many(5, "report", inputs=["scores/*.csv", "logs"]),
            }
        }
    ),
    "5,000 listed values": lambda: one(matrix={"i": [f"region-{n}" for n in range(5000)]}, outputs=["o/$i"]),
    "a grid": lambda: two(
        {"matrix": {"a": 70, "b": 70}, "outputs": ["o/$a/$b"]}, {"matrix": {"a": 70}, "inputs": ["o/$a/*"]}
    ),
    "the most instances": lambda: one(matrix={"i": 100_000}, inputs=["i/$i"], outputs=["o/$i"]),
    "a link through a late instance": lambda: two(
        {"matrix": {"i": 5000}, "outputs": ["o/$i"]}, {"inputs": ["o/4999"], "outputs": ["o/best"]}
    ),
    "stages that share folders": lambda: spec(
        {
            "tasks": {
                "prepare": {"run": "x", "inputs": ["**/*.py"], "outputs": ["data"]},
                "train": _STAGE | {"inputs": ["data", "r/$i/in.json"], "outputs": ["./r/$i/model.pt"]},
                "score": _STAGE | {"inputs": ["r/$i/*.pt"], "outputs": ["r/$i/score.csv"]},
                "report": {"run": "x", "inputs": ["r/*/score.csv"], "outputs": ["report.html"]},
            }
        }
    ),
    "many tasks beside a sweep": lambda: spec(
        {
            "tasks": many(400, inputs=["a/#"], outputs=["b/#"])
            | many(1, "s", matrix={"i": 500}, outputs=["o/$i"])
        }
    ),
    "a folder for each run": lambda: two(
        {"matrix": {"i": 5000}, "outputs": ["o/$TRIMTAB_RUN/$i"]},
        {"matrix": {"i": 5000}, "inputs": ["o/$TRIMTAB_RUN/$i/*.pt"]},
    ),
    "many sweeps": lambda: spec({"tasks": many(100, matrix={"i": 50}, inputs=["i/$i"], outputs=["o/#/$i"])}),
    "a thousand tasks": lambda: spec(
        {"tasks": many(1, "first") | many(1000, needs=["first0"], outputs=["o/#"])}
    ),
    "a long script": lambda: one(run='echo "$HOME is where the files of this task are kept"\n' * 5000),
    "a resumed sweep": lambda: (
        one(matrix={"i": 5000})
        | {"finished": finished(json.dumps([_record(n) for n in range(5000)]).encode())["finished"]}
    ),
}


def _record(n):
    identity = {"name": f"t0[i={n}]", "task": "t0", "matrix": {"i": str(n)}}
    return identity | {"state": "cached", "key": "k" * 64, "stamp": "s" * 64, "results": named(10, 0.123456)}
