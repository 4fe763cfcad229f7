"""Reads the file in which a task reports its results."""

import re
from collections.abc import Collection, Mapping

import msgspec

from trimtab.workflow.records import Results
from trimtab.workflow.spec import limits
from trimtab.workflow.spec.matrix import text_of
from trimtab.workflow.spec.problems import quote
from trimtab.workflow.spec.values import RESULTS, BadValue

# Python writes these for a model that diverged, and JSON has no spelling for them.
_NOT_FINITE = re.compile(r'("(?:[^"\\]++|\\.)*+")|(NaN|-?Infinity)')


def read(path: str, secrets: Mapping[str, str]) -> Results:
    try:
        with open(path, "rb") as file:
            data = file.read(limits.RESULT_BYTES + 1)
    except FileNotFoundError:
        return {}
    if len(data) > limits.RESULT_BYTES:
        raise BadValue(
            f"its results are over the limit of {limits.RESULT_BYTES >> 20} MiB. Write an output instead"
        )
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadValue(f"${RESULTS} is not UTF-8 text at byte {error.start}") from None
    # Before anything is parsed, since an error would quote the line.
    _refuse_secrets(text, secrets)
    if not text.lstrip().startswith("{"):
        return _parse_lines(text)
    results = _parse_json(text)
    if secrets and "\\" in text:
        strings = (msgspec.json.decode(string) for string, _ in _NOT_FINITE.findall(text) if string)
        _refuse_secrets("\0".join(strings), secrets)
    return results


def _refuse_secrets(text: str, secrets: Mapping[str, str]) -> None:
    for name, value in secrets.items():
        if value.strip() and value.strip() in text:
            raise BadValue(
                f"a result holds the value of the secret {name}, and results are stored. Leave it out"
            )


def _parse_json(text: str) -> Results:
    if "NaN" in text or "Infinity" in text:
        text = _NOT_FINITE.sub(lambda match: match[1] or f'"{match[2]}"', text)
    try:
        results = msgspec.json.decode(msgspec.json.format(text.encode(), indent=-1), type=Results)
        for value in results.values():
            text_of(value)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadValue(f"${RESULTS} must hold one JSON object, or name=value lines: {error}") from None
    return {name: value.copy() for name, value in results.items()}


def _parse_lines(text: str) -> Results:
    results = {}
    for number, line in enumerate(text.split("\n"), 1):
        name, equals, value = line.removesuffix("\r").partition("=")
        if equals and name.strip():
            results[name.strip()] = msgspec.Raw(msgspec.json.encode(value))
        elif line.strip():
            raise BadValue(
                f"line {number} of ${RESULTS} is {quote(line)}. Write name=value lines, "
                "or one JSON object if a value has several lines"
            )
    return results


def check_steering(results: Results, steering: Collection[str]) -> None:
    used = {name: results[name] for name in steering if name in results}
    if (size := len(msgspec.json.encode(used))) > limits.STEERING_RESULT_BYTES:
        raise BadValue(
            f'its results that feed "when", "matrix" or "image" ({", ".join(used)}) take {size:,} '
            f"bytes, and the limit is 3 KB ({limits.STEERING_RESULT_BYTES:,}). "
            "Report a count, and put the list in an output"
        )
