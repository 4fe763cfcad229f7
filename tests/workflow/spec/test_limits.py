"""A file that is short but stands for a huge one, or that suits a slow search, is dealt with at once."""

import json
from pathlib import Path

import pytest
from support.caps import capped
from support.crafted import many, named

from trimtab import yaml_nodes
from trimtab.errors import UserError
from trimtab.workflow.spec import limits, loading

BOMB = "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)
LONG = "1" * 100_000


def one(**keys):
    return {"tasks": many(1, **keys)}


def load(tmp_path, workflow):
    (file := Path(tmp_path, "w.yaml")).write_text(
        workflow if isinstance(workflow, str) else json.dumps(workflow)
    )
    return loading.load(file)


TOO_LARGE = {
    "size": lambda: "#" * 17 * 2**20,
    "nesting": lambda: "tasks: " + "[" * 100_000,
    "aliases": lambda: BOMB,
    "instances": lambda: one(matrix=named(3, 9000)),
    "count": lambda: one(matrix={"a": 10**14}),
    "a number too long to print": lambda: one(matrix=named(4400, 10)),
    "deep condition": lambda: one(when="(" * 5000),
    "long condition": lambda: one(when=f"{LONG}x == 1"),
    "deep path": lambda: one(outputs=["a/" * 100_000]),
    "deep URL": lambda: one(outputs=[{"a": "s3://" + "a/" * 100_000}]),
    "glob": lambda: one(inputs=["**/a/" * 20]),
    "filled in": lambda: {"params": {"p": LONG}, **one(outputs=["$p" * 100_000])},
}
PRODUCTS = {
    "axes": lambda: one(matrix={"none": [], **named(10, 1000)}),
    "instances by files": lambda: one(matrix={"a": 100}, outputs=[f"{n}/$a" for n in range(100)]),
    "defaults by tasks": lambda: {"env": named(100, "x"), "tasks": many(100)},
    "readers by writers": lambda: {"tasks": many(100, outputs=["o/#"]) | many(100, "u", inputs=["o"])},
    "globs by outputs": lambda: {"tasks": many(100, outputs=["o/#"]) | many(100, "u", inputs=["o/*.#"])},
    "Roiergasias settings": lambda: {"task": [{"sequential": [{"environment": [{"a": "b"}]}]}] * 200},
}
AWKWARD = {
    "a blob in a script": lambda: one(run=f"echo {LONG}", outputs=["o"]),
    "brackets": lambda: one(run="(" * 1_000_000),
    "unset variables": lambda: one(run=" ".join(f"${name}" for name in named(10_000, ""))),
    "a sweep that fetches and publishes": lambda: one(
        matrix={"a": 2000}, inputs=[{"i/$a": "s3://b/i/$a"}], outputs=[{"o/$a": "s3://b/o/$a"}]
    ),
}


@pytest.mark.parametrize("case", TOO_LARGE)
@capped(seconds=3, megabytes=200)
def test_a_file_past_a_limit_is_refused(tmp_path, case):
    with pytest.raises(UserError, match=r"w\.yaml:\d+:\d+: .*limit"):
        load(tmp_path, TOO_LARGE[case]())


@pytest.mark.parametrize("case", PRODUCTS)
def test_what_multiplies_counts_toward_the_limits(tmp_path, monkeypatch, case):
    """With lower limits, which the file's own text is far below."""
    monkeypatch.setattr(yaml_nodes, "MAX_VALUES", 5000)
    monkeypatch.setattr(limits, "COMPARISONS", 9000)
    with pytest.raises(UserError, match=r"w\.yaml:\d+:\d+: .*limit of (5,000 values|9,000 comparisons)"):
        load(tmp_path, PRODUCTS[case]())


@pytest.mark.parametrize("case", AWKWARD)
@capped(seconds=3, megabytes=200)
def test_long_text_is_read_in_one_pass(tmp_path, case):
    assert load(tmp_path, AWKWARD[case]()).tasks


@capped(seconds=3)
def test_a_long_near_miss_is_refused_in_one_pass(tmp_path):
    with pytest.raises(UserError, match="must be a quantity"):
        load(tmp_path, one(resources={"cpu": f"{LONG}x"}))


@capped(seconds=5)
def test_a_mistake_in_each_of_many_tasks_still_gets_its_suggestion(tmp_path):
    with pytest.raises(UserError, match=r'"train-modl-150"\. Did you mean "train-model-150"'):
        load(tmp_path, {"tasks": many(500, "train-model-", needs=["train-modl-#"])})
