"""Lines become curves, however they are cut into pieces, and a bad line costs only itself."""

import json
import math
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.workflow.metrics.curve import Curve, continued
from trimtab.workflow.metrics.downsample import downsample
from trimtab.workflow.metrics.json_lines import LinesParser


def parse(*pieces):
    parser, rest = LinesParser(), b""
    for piece in pieces:
        rest = (rest + piece)[parser.feed(rest + piece) :]
    return parser


def points(curves):
    return {name: list(zip(c.steps, c.values, strict=True)) for name, c in curves.items()}


def curve(steps, values):
    made = Curve()
    made.extend(steps, array("d", values))
    return made


@pytest.mark.parametrize(
    "text",
    [
        b'{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.25}\n',
        b'\xef\xbb\xbf{"step": 1, "loss": 0.5}\r\n\r\n{"loss": 2.5e-1, "step": 2.0}\r\n',
        b'{"step": "1", "loss": "0.5"}\n{"step": 2, "loss": 0.25, "accuracy": null}\n',
        b'{"step": 1, "loss": 0.5}{"step": 2, "loss": 0.25}\n\n',
    ],
)
def test_every_ordinary_spelling_gives_the_same_curve(text):
    parser = parse(text)
    assert points(parser.curves) == {"loss": [(1, 0.5), (2, 0.25)]} and not list(parser.notes())


@pytest.mark.parametrize(
    "bad",
    [
        b'{"step": 2, "lo',
        b"[1]",
        b"7",
        b"\xff\xfe\0",
        b'{"step": NaN, "loss": 1}',
        b'{"step": [], "loss": 1}',
    ],
)
def test_a_bad_line_is_named_and_its_neighbours_are_kept(bad):
    parser = parse(b'{"step": 1, "loss": 3}\n' + bad + b'\n{"step": 3, "loss": 1}\n')
    assert points(parser.curves) == {"loss": [(1, 3), (3, 1)]}
    [note] = parser.notes()
    assert "skipped 1 line of its metrics, starting with line 2" in note


def test_nested_values_are_named_by_path_and_what_is_not_finite_is_kept():
    parser = parse(
        b'{"val": {"loss": NaN}, "phase": "a"}\n{"val": {"loss": -Infinity}}\n{"val": {"loss": 1}}\n'
    )
    assert repr(points(parser.curves)) == "{'val.loss': [(0.0, nan), (1.0, -inf), (2.0, 1.0)]}"
    assert list(parser.notes()) == ['left out the values of "phase" that are not numbers']


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.floats()), max_size=30), st.integers(1, 50))
def test_pieces_of_any_size_give_every_point(rows, size):
    text = "".join(json.dumps({"step": step, **row}) + "\n" for step, row in enumerate(rows)).encode()
    found = points(parse(*(text[at : at + size] for at in range(0, len(text), size))).curves)
    for name in "abc":
        wanted = [(float(step), row[name]) for step, row in enumerate(rows) if name in row]
        assert repr(found.get(name, [])) == repr(wanted)


@pytest.mark.parametrize(
    ("steps", "from_checkpoint", "values"),
    [([3, 4], True, [1, 2, 8, 9]), ([1, 2], False, [8, 9]), ([4, 5], False, [1, 2, 3, 8, 9])],
)
def test_a_restart_replaces_only_the_steps_that_it_goes_back_over(steps, from_checkpoint, values):
    joined = continued({"a": curve([1, 2, 3], [1, 2, 3])}, {"a": curve(steps, [8, 9])}, from_checkpoint)
    assert list(joined["a"].values) == values


def test_points_with_no_step_continue_after_a_checkpoint():
    joined = continued({"a": curve(None, [5, 6])}, {"a": curve(None, [7])}, True)
    assert points(joined) == {"a": [(0, 5), (1, 6), (2, 7)]}


@given(st.lists(st.floats(), min_size=1, max_size=200), st.integers(1, 20))
def test_downsampling_keeps_the_extremes_and_counts_every_point(values, groups):
    reduced, finite = downsample(curve(None, values), groups), list(filter(math.isfinite, values))
    assert len(reduced.steps) <= groups
    assert (reduced.points, reduced.not_finite) == (len(values), len(values) - len(finite))
    assert min(reduced.lows, default=None) == min(finite, default=None)
    assert max(reduced.highs, default=None) == max(finite, default=None)
