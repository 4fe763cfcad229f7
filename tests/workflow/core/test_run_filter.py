"""Which runs a filter keeps, in which order, and what it says of a filter that makes no sense."""

import contextlib
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import in_process

from trimtab.errors import UserError
from trimtab.workflow.api import run_search
from trimtab.workflow.api.local import LocalEngine
from trimtab.workflow.core.rows import Row
from trimtab.workflow.core.run_filter import Query
from trimtab.workflow.spec import condition


def row(name, params, results, *, day=1, state="succeeded", **facts):
    started = datetime(2026, 1, day, 12).timestamp()
    return Row(
        name=name,
        workflow="w",
        state=state,
        started=started,
        seconds=day,
        params=params,
        results=results,
        **facts,
    )


ROWS = [
    row(
        "a",
        {"model.rate": "1e-3", "region": "eu", "fast": "True", "version": "1.10"},
        {
            "train.accuracy": "0.95",
            "test.accuracy": "0.55",
            "test.macro.f1": "0.9123456789",
            "test.loss": "10",
        },
        tags=["best", "old"],
    ),
    row(
        "b",
        {"model.rate": "0.01", "region": "us east", "fast": "false", "version": "1.1"},
        {"train.accuracy": "0.8", "test.accuracy": "0.85", "test.macro.f1": "0.9123457123", "test.loss": "9"},
        day=2,
        user="ada@desk",
    ),
    row("c", {"model.rate": "auto", "region": "eu"}, {"test.macro.f1": "0.099", "test.loss": "NaN"}, day=3),
    row("d", {"name": "resnet"}, {"test.loss": "inf"}, day=4, state="failed"),
    row("e[n=1]", {}, {}, day=5, state="waiting", counts={"waiting": 1}),
]


def names(where, sort=None, **options):
    return "".join(found.name[0] for found in Query(where, sort, **options).apply(ROWS))


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        *((f"f1{sign}0.7", "ab") for sign in (">", "> ", " >", " > ", ">=")),
        ("0.7 < macro.f1", "ab"),
        ("${test.accuracy} > 0.7", "b"),
        ("results.train.accuracy > 0.7 and $region == eu", "a"),
        ("train.accuracy > test.accuracy", "a"),
        ("f1 > 0.91234570", "b"),
        ("rate == 0.001 or rate == auto", "ac"),
        ("rate < 1", "ab"),
        ("region == 'us east'", "b"),
        ("version == 1.1", "ab"),
        ("version == '1.1'", "b"),
        ("loss > 9", "ad"),
        ("loss != 9", "acd"),
        ("region != eu", "b"),
        ("not f1 > 0.7", "c"),
        ("not (f1 > 0.7 and seconds < 2)", "bcde"),
        ("f1 > 0.7 or state == failed", "abd"),
        ("fast", "a"),
        ("not fast or fast == true", "ab"),
        ("tag == old", "a"),
        ("tags != best", "bcde"),
        ("user == ada@desk", "b"),
        ("state == running and state == waiting", "e"),
        ("started > 2026-01-03 and started < 2026-01-04T13:00", "cd"),
        ("params.name == resnet or run.name == a", "ad"),
        (" ", "abcde"),
    ],
)
def test_a_filter_keeps_the_runs_for_which_it_is_known_to_hold(where, kept):
    assert names(where) == kept


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("accuracy>0.7", '"accuracy" is ambiguous. Write "test.accuracy" or "train.accuracy".'),
        ("name == a", 'Write "params.name" or "run.name"'),
        ("f1>0,7", '"0,7" is not. Did you mean 0.7?'),
        ("f1 == 0,099", "Did you mean 0.099?"),
        ("0,7 < f1", "Did you mean 0.7?"),
        ("f1 > 70%", '"70%" is not'),
        ("f1 > high", '"high" is not'),
        ("region > 3", '"region" is not a number'),
        ("los < 1", 'no param or result "los". Did you mean "test.loss"?'),
        ("seconds > 0 or tset.accuracy > 1", 'Did you mean "test.accuracy"?'),
        ("zzz == 1", "Choose from:"),
        ("region=eu", 'write "==" in place of "="'),
        ("f1>0.7 loss<1", 'Join comparisons with "and"'),
        ("f1 >", "expected a value, and found the end"),
        ("state == faild", 'Did you mean "failed"?'),
        ("started > yesterday", "is not a time"),
        ("1 < 2", "names no param or result"),
        ("$region", "neither true nor false"),
    ],
)
@pytest.mark.parametrize("words", [False, True])
def test_a_filter_that_would_mislead_is_refused(where, said, words):
    with pytest.raises(UserError) as refusal:
        names(where, words=words)
    assert said in str(refusal.value)


def test_the_pages_box_also_finds_a_piece_of_a_name_a_tag_or_a_param():
    found = [
        names(text, words=True) for text in ("RESN", "east us", "bes", "e[n=1", "eu and f1 > 0.7", "not eu")
    ]
    assert found == ["d", "b", "a", "e", "a", "bde"]


def test_numbers_sort_as_numbers_and_what_is_missing_comes_last():
    assert [names("", sort) for sort in ("loss", "-loss", "-${test.macro.f1}")] == ["badce", "dabce", "bacde"]
    with pytest.raises(UserError, match="ambiguous"):
        names("", "-accuracy")


VALUES = st.sampled_from(
    ["1", "1.0", "-2e1", "9007199254740993", "9007199254740992", "nan", "inf", "TRUE", "true"]
)


@given(VALUES, st.sampled_from(sorted(condition.OPERATORS)), VALUES, st.sampled_from(["", "'"]))
def test_a_filter_agrees_with_when(value, symbol, literal, quotes):
    text = f"$x {symbol} {quotes}{literal}{quotes}"
    try:
        holds = condition.holds(condition.parse(text), {"x": value})
    except condition.BadValue:
        with pytest.raises(UserError):
            Query(text, None).apply([row("a", {"x": value}, {})])
    else:
        assert len(Query(text, None).apply([row("a", {"x": value}, {})])) == holds


PIECES = ["f1", "tag", "started", "state", "run.", "${", "}", "$", "(", ")", " not ", " or ", "<", "==", "'"]
PIECES += ["1", "1e999999999", "nan", "0001-01-01", "-", ",", " ", "\0", "é", "["]


@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.booleans())
def test_no_text_gives_a_traceback(text, words):
    for where, sort in ((text, None), (f"started < {text}", None), (None, text)):
        with contextlib.suppress(UserError):
            assert set(names(where, sort, words=words)) <= set("abcde")


def test_a_result_that_a_summary_has_no_room_for_still_filters_and_sorts(project):
    project.workflow("""
        params: {n: 1}
        tasks: {t: {run: 'seq -f "r%g=$n" 1200 > "$TRIMTAB_RESULTS"'}}
    """)
    runs = [in_process.command(project, "run", "--json", f"-pn={n}").json["run"] for n in (2, 3, 1)]
    engine = LocalEngine(project.root)
    assert "t.r1200" not in engine.summaries()[0].results
    found = run_search.find(engine, "r1200 > 1", "r1199")
    assert [(each.run, each.results["t.r1200"]) for each in found] == [(runs[0], "2"), (runs[1], "3")]
