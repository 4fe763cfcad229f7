"""A log's windows and searches give what a terminal would show. pyte is the terminal."""

import io
import random
import re

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from trimtab.workflow.api import LogFile
from trimtab.workflow.store.backends.disk import Disk
from trimtab.workflow.web import logs
from trimtab.workflow.web.logs import matches, windows

# Each begins at the left edge or moves relative to it, and none moves above the first rows.
PIECES = [
    *("a", "B", "é", "É", "█", " ", "ab" * 5, "\n", "\n", "\r", "\r\n", "\b", "\a"),
    *("\x1b[31m", "\x1b[0m", "\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b[J", "\x1b[G", "\x1b[2C", "\x1b[3D"),
    *("\n\ra\x1b[A", "\n\n\x1b[2A", "\x1b]0;title\a", "\x1b[?25l", "\rab" * 20, "\n\rBa\x1b[A\ré" * 10),
]
OUTPUT = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


@pytest.fixture(scope="module")
def log_of(tmp_path_factory):
    file = tmp_path_factory.mktemp("log") / "log"

    def write(text):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return LogFile(Disk(), str(file))

    return write


@pytest.fixture(scope="class")
def small_limits():
    """So small that a short text meets them all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "SPANS", (8, 32, 256))
        patch.setattr(windows, "MOST_LINES", 3)
        for name, value in {"PIECE": 96, "STRETCH": 128, "MOST_MATCHES": 2}.items():
            patch.setattr(matches, name, value)
        yield


def trimmed(lines):
    return "\n".join(line.rstrip() for line in lines).rstrip("\n").split("\n")


def on_a_terminal(text):
    screen = pyte.Screen(len(text) + 50, text.count("\n") + 2)
    screen.set_mode(pyte.modes.LNM)
    pyte.Stream(screen).feed(text)
    rows = (screen.buffer[y] for y in range(screen.lines))
    return trimmed("".join(row[x].data for x in range(max(row, default=-1) + 1)) for row in rows)


def plain(text):
    return re.sub("\x1b\\[[0-9;]*m", "", text)


def rows_of(parts):
    """Lays each window over the one before it, as the page does."""
    rows, top = {}, 0
    for part in parts:
        rows |= {top + row: plain(text) for row, text in part["lines"]}
        top += part["moved"]
    return rows


def overlaid(parts):
    rows = rows_of(parts)
    return trimmed(rows.get(row, "") for row in range(max(rows, default=0) + 1))


def shown(log):
    forwards, backwards = [logs.after(log, 0)], [logs.before(log, None)]
    while forwards[-1]["end"] < log.size():
        forwards.append(logs.after(log, forwards[-1]["next"]))
    while backwards[0]["start"]:
        backwards.insert(0, logs.before(log, backwards[0]["start"]))
    assert overlaid(forwards) == overlaid(backwards)
    return overlaid(forwards)


def found(log, text):
    position, offsets = 0, []
    while position < log.size():
        answer = logs.search(log, text, position)
        position, offsets = answer["next"], offsets + [offset for offset, _ in answer["matches"]]
    return offsets


def line_at(log, offset):
    """The line that a jump to the offset marks."""
    parts = [logs.around(log, offset)]
    while parts[-1]["end"] < log.size():
        parts.append(logs.after(log, parts[-1]["next"]))
    return rows_of(parts)[parts[0]["target"]].rstrip()


@pytest.mark.usefixtures("small_limits")
class TestAnyOutput:
    @given(OUTPUT)
    def test_it_is_shown_as_on_a_terminal_wherever_the_windows_end(self, log_of, text):
        assert shown(log_of(text)) == on_a_terminal(text)

    @given(OUTPUT, st.sampled_from(["b", "ab", "éa", "Éb", "a b", "bé█"]))
    def test_a_search_finds_the_lines_that_a_terminal_shows(self, log_of, text, sought):
        log, wanted = log_of(text), [line for line in on_a_terminal(text) if sought.lower() in line.lower()]
        assert sorted(line_at(log, offset) for offset in found(log, sought)) == sorted(wanted)

    @given(OUTPUT, st.integers(1, 9))
    def test_following_a_log_byte_by_byte_ends_with_the_same_lines(self, log_of, text, step):
        data, parts = text.encode(), [{"next": 0, "moved": 0, "lines": []}]
        for size in (*range(0, len(data), step * (1 + len(data) // 40)), len(data)):
            parts.append(logs.after(log := log_of(data[:size]), parts[-1]["next"]))
            while parts[-1]["end"] < size:
                parts.append(logs.after(log, parts[-1]["next"]))
        assert overlaid(parts) == on_a_terminal(text)


def test_tqdms_nested_bars_are_a_line_each_and_only_their_last_state_is_found(log_of):
    file = io.StringIO()
    bar = {"file": file, "mininterval": 0, "miniters": 1, "ncols": 80, "nrows": 20, "ascii": False}
    for epoch in tqdm(range(3), desc="epochs", **bar):
        for _ in tqdm(range(700), desc="batches", leave=False, **bar):
            pass
        tqdm.write(f"epoch {epoch} ended", file=file)
    log = log_of(file.getvalue())
    assert log.size() > 3 * 2**16
    *messages, last = shown(log)
    assert messages == ["epoch 0 ended", "epoch 1 ended", "epoch 2 ended"]
    assert re.fullmatch(r"epochs: 100%\|█+\| 3/3 \[.*\]", last)
    assert [line_at(log, offset) for offset in found(log, "EPOCHS")] == [last]
    assert found(log, "batches") == found(log, "1/3") == []
    # While it runs, the outer bar was last drawn long before the inner one.
    text = file.getvalue()
    log = log_of(text[: text.index("\x1b[A", text.index("650/700"))])
    assert [re.search(r"\d+/\d+", line)[0] for line in shown(log)] == ["0/3", "650/700"]


def test_a_bar_that_fills_several_windows_is_one_line(log_of, monkeypatch):
    monkeypatch.setattr(windows, "SPANS", (2**9, 2**16))
    log = log_of("before\n" + "".join(f"\r{n:5}/5000 {'#' * 60}" for n in range(5001)) + "\nafter\n")
    assert shown(log) == ["before", f" 5000/5000 {'#' * 60}", "after"]
    assert len(found(log, "/5000")) == 1


@pytest.mark.parametrize(
    ("text", "sought", "line"),
    [
        ("\x1b[1;31mERROR\x1b(B\x1b[m: disk full\n", "error: disk", "ERROR: disk full"),
        ("see \x1b]8;;http://x\x1b\\the docs\x1b]8;;\x1b\\ now\n", "see the docs now", "see the docs now"),
        ("Working |\b/\bdone\n", "working done", "Working done"),
        ("[    ] mount\r[ ok\n", "ok ] m", "[ ok ] mount"),
        ("1234 x\r日本 y\n", "本 Y", "日本 y"),
        ("a\x1b7 1%\x1b8 99%\n", "a 99%", "a 99%"),
        (b"\xff caf\xe9 ok\n", " ok", "\ufffd caf\ufffd ok"),
    ],
)
def test_what_is_found_is_what_is_shown(log_of, text, sought, line):
    log = log_of(text)
    assert shown(log) == [line] == [line_at(log, offset) for offset in found(log, sought)]


def test_a_colour_lasts_into_the_next_window(log_of):
    assert logs.after(log_of("\x1b[31ma\nb\x1b[0mc\n"), 7)["lines"] == [(0, "\x1b[m\x1b[31mb\x1b[mc")]


def test_every_match_of_many_is_found_once(log_of):
    text = "".join(f"step {n} {'loss' if n % 3 else 'skip'} {'.' * 80}\n" for n in range(1500))
    assert found(log_of(text), "LOSS") == [match.start() for match in re.finditer("loss", text)]


def test_a_line_with_no_end_comes_in_pieces_and_a_match_may_lie_on_a_cut(log_of):
    text = "é" * (2**15 - 1) + "needle" + "€" * 70_000
    log, parts = log_of(text), [{"next": 0, "end": 0, "lines": []}]
    while parts[-1]["end"] < log.size():
        parts.append(logs.after(log, parts[-1]["next"]))
    assert len(parts) > 2 and "".join(overlaid(parts[1:])) == text
    assert found(log, "éneedle€") == [2**16 - 4]


def test_binary_data_makes_windows_of_limited_size(log_of):
    chance = random.Random(0)
    log = log_of(chance.randbytes(200_000) + b"\nend\n")
    for window in (logs.after(log, 0), logs.before(log, None), logs.around(log, 100_000)):
        assert 0 < sum(len(text.encode()) for _, text in window["lines"]) <= 3 * windows.MOST_CHARACTERS
    assert found(log, "end")[-1] == 200_001
