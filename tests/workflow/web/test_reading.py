"""Windows and searches of logs, previews, filters and plots, on awkward content."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.workflow.store.backends.disk import Disk
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import TreeEntry
from trimtab.workflow.web import logs, outputs, plot, table

TEXTS = st.lists(st.sampled_from(["a", "B", "é", "É", "€", "\n", "\n", "x" * 9, "y" * 70]), max_size=60).map(
    "".join
)


@pytest.fixture(scope="module")
def log_of(tmp_path_factory):
    """With limits so small that a short text meets them all."""
    file = tmp_path_factory.mktemp("log") / "log"

    def write(text):
        file.write_bytes(text.encode())
        return logs.LogFile(Disk(), str(file))

    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "WINDOW": 32,
            "MOST_LINES": 5,
            "_LINES_ABOVE": 2,
            "_BLOCK": 16,
            "STRETCH": 48,
            "MOST_MATCHES": 3,
        }.items():
            patch.setattr(logs, name, value)
        yield write


@given(TEXTS)
def test_scrolling_either_way_shows_every_character_once(log_of, text):
    log = log_of(text)
    forwards, backwards = [logs.after(log, 0)], [logs.before(log, None)]
    while forwards[-1]["end"] < log.size():
        forwards.append(logs.after(log, forwards[-1]["next"]))
    while backwards[0]["start"]:
        backwards.insert(0, logs.before(log, backwards[0]["start"]))
    for windows in (forwards, backwards):
        assert "".join(line for window in windows for _, line in window["lines"]) == text.replace("\n", "")


@given(TEXTS, st.sampled_from(["b", "ab", "é€", "Éa"]))
def test_a_search_finds_each_line_once_and_a_jump_shows_it(log_of, text, sought):
    # A longer line may be listed once for each part of it.
    text = "\n".join(line[:50] for line in text.split("\n"))
    log, position, found = log_of(text), 0, []
    while position < log.size():
        answer = logs.search(log, sought, position)
        position, found = answer["next"], found + answer["matches"]
    assert [line for _, line in found] == [
        line for line in text.split("\n") if sought.lower() in line.lower()
    ]
    for offset, _ in found:
        window = logs.around(log, offset)
        assert window["start"] <= offset < window["end"]


@pytest.mark.parametrize(
    "data",
    [
        'name,note\ncafé,"a,\nb"\n'.encode(),
        '\ufeffname,note\r\n\r\ncafé,"a,\nb"'.encode(),
        'name, note\ncafé, "a,\nb"\n'.encode(),
        'name;note\rcafé;"a,\nb"\r'.encode(),
        'name\tnote\r\ncafé\t"a,\nb"\r\n'.encode("utf-16"),
    ],
)
def test_a_table_is_previewed_however_it_was_saved(tmp_path, data):
    assert preview_of(tmp_path, data) == {"rows": [["name", "note"], ["café", "a,\nb"]], "cut": False}


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"1,5;2,5\n", {"rows": [["1,5", "2,5"]], "cut": False}),
        (b"a,b\n1,x; 'y'; z\n2", {"rows": [["a", "b"], ["1", "x; 'y'; z"], ["2", ""]], "cut": False}),
        ("a,café".encode("cp1252"), {"rows": [["a", "caf\ufffd"]], "cut": False}),
        (b"loss\n1\n", {"rows": [["loss"], ["1"]], "cut": False}),
        (b"\0\0\x80\x3f" * 100, {}),
        (b"PK\x03\x04\0\0", {}),
    ],
    ids=["decimal commas", "free text", "not Unicode", "one column", "floats", "zip"],
)
def test_a_preview_is_a_table_or_text_or_nothing(tmp_path, data, shown):
    assert preview_of(tmp_path, data) == shown


def preview_of(tmp_path, data):
    store, digest = Store.at(f"file://{tmp_path}"), hashlib.sha256(data).hexdigest()
    store.backend.write(store.blob_name(digest), len(data), [data])
    return outputs.preview(store, outputs.Output("T.CSV", TreeEntry("file", 0o644, len(data), digest)))


def row(name, rate, loss=None):
    results = {} if loss is None else {"train.loss": loss}
    return table.Row(
        name=name, group="g", state="succeeded", started=1, seconds=2, params={"rate": rate}, results=results
    )


ROWS = [row("a", "1e-3", "10"), row("b", "0.01", "9"), row("c", "very slow", "NaN"), row("d", "0.1")]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({"q": "rate=0.001"}, "a"),
        ({"q": "loss>9"}, "a"),
        ({"q": "train.loss!=9 seconds<=2"}, "ac"),
        ({"q": "rate='very slow'"}, "c"),
        ({"q": "SLOW"}, "c"),
        ({"q": "unknown=1"}, ""),
        ({"sort": "results.train.loss"}, "bacd"),
        ({"sort": "-results.train.loss"}, "abcd"),
    ],
)
def test_numbers_are_filtered_and_sorted_as_numbers(query, names):
    assert "".join(found.name for found in table.select(ROWS, query)[0]) == names


def test_a_plot_leaves_out_what_is_no_number_and_a_sample_keeps_the_extremes():
    assert plot.describe(ROWS, {})["points"] == [("a", 0.001, 10, ""), ("b", 0.01, 9, "")]
    many = [row(str(n), str(n), str(n * 7 % 30_001)) for n in range(30_001)]
    losses = [loss for _, _, loss, _ in plot.describe(many, {})["points"]]
    assert (len(losses), min(losses), max(losses)) == (10_000, 0, 30_000)
