import json
import os

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from trimtab.workflow.core.records import Record
from trimtab.workflow.runner import results
from trimtab.workflow.spec.matrix import text_of
from trimtab.workflow.spec.values import BadValue


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("results") / "file"

    def read(written):
        file.write_bytes(written)
        return results.read(str(file), {"TOKEN": "hunter2"})

    return read


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (b"a=1\r\n\r\nb=x=y \na=2", {"a": "2", "b": "x=y "}),
        (
            b'\xef\xbb\xbf {\n "a": [1,\n 2], "loss": NaN, "b": "NaN"\n}\n',
            {"a": [1, 2], "loss": "NaN", "b": "NaN"},
        ),
        (b"", {}),
    ],
)
def test_results_are_lines_or_one_object(read, written, expected):
    assert json.loads(msgspec.json.encode(read(written))) == expected


@pytest.mark.parametrize(
    ("written", "words"),
    [
        pytest.param(b"a=1\n0.9", "line 2", id="line"),
        pytest.param(b'{"a": 1}{"b": 2}', "one JSON object", id="two objects"),
        pytest.param(b"a=\xff", "UTF-8", id="bytes"),
        pytest.param(b'{"a":' + b"[" * 500 + b"]" * 500 + b"}", "nested", id="deep"),
        pytest.param(b'{"a": NaN, "' + b'\\"' * 10**6, "one JSON object", id="open string"),
        pytest.param(b"".join(b"%d=\n" % n for n in range(100_001)), "limit of 100,000", id="many"),
    ],
)
def test_unreadable_results_are_refused_with_the_cause(read, written, words):
    with pytest.raises(BadValue, match=words):
        read(written)


def test_a_pipe_in_the_file_s_place_is_refused_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadValue, match="plain file"):
        results.read(str(tmp_path / "pipe"), {})


PIECES = [*'{}[]":,=\\\n\r\0 é1-', '"a"', "NaN", "-Infinity", "1e999", "\\ud800", "\\u0068", "unter2", "null"]
NOISE = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def load_json(text):
    """Numbers stay text, since results keep them as they were written."""
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)


def expected_results(text):
    """What the text holds, if it is one sound line or a sound JSON object, and has no secret."""
    try:
        one_line = text.startswith("a=") and "\n" not in text
        found = {"a": text[2:].removesuffix("\r")} if one_line else load_json(text)
        # A lone surrogate cannot be encoded.
        spelled = json.dumps(found, ensure_ascii=False).encode()
    except ValueError:
        return None
    return found if isinstance(found, dict) and b"hunter2" not in spelled else None


@given(st.sampled_from(["%s", "a=%s", '{"a": %s}', '{"a": ["%s"]}', '{"%s": 1}']), NOISE)
@example('{"a": ["%s"]}', "\\ud800")
@example('{"a": "%s"}', "\\u0068unter2")
@example('{"a": [%s]}', "1e999,\n-Infinity")
def test_sound_results_are_stored_as_written_and_others_are_refused_or_safe_to_store(read, shape, noise):
    expected = expected_results(shape % noise)
    try:
        found = read((shape % noise).encode())
    except BadValue:
        assert expected is None
        return
    assert expected in (None, load_json(msgspec.json.encode(found)))
    record = Record(name="t", task="t", state="succeeded", results=found)
    line = msgspec.json.encode(record)
    assert b"\n" not in line and msgspec.json.decode(line, type=Record) == record
    assert not any("hunter2" in text_of(value) for value in found.values())
