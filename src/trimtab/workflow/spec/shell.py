"""Finds the values that a bash script mentions. It reads just enough of bash to tell quoted text apart."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from trimtab.workflow.spec.values import NAME, RESULT

_VARIABLE = re.compile(
    rf"\$(?:(?<!\\\$)\{{(?P<result>{RESULT})\}}|\{{[#!]?(?P<braced>{NAME})|(?P<bare>{NAME}))"
)
_ARITHMETIC = re.compile(r"\(\(([^\n]{0,500}?)\)\)")
_QUOTING = re.compile(
    r"""\\.|"(?:[^"\\]|\\.)*+"|(?P<literal>'[^']*+'|(?<!\S)\#[^\n]*"""
    r"""|<<-?[ ]*['"\\](?P<end>\w+)\b.*?(?:^\t*(?P=end)$|\Z))""",
    re.DOTALL | re.MULTILINE,
)


class Variable(NamedTuple):
    name: str
    text: str
    # Whether bash would stop here if it were unset: it is not quoted, commented out or given a default.
    required: bool


def picks_interpreter(script: str) -> bool:
    return script.startswith("#!")


def variables(script: str) -> Iterator[Variable]:
    if "$" in script:
        literals = (match.span() for match in _QUOTING.finditer(script) if match["literal"])
        start = end = 0
        for match in _VARIABLE.finditer(script):
            while end <= match.start():
                start, end = next(literals, (len(script), len(script) + 1))
            has_default = bool(match["braced"]) and script[match.end() : match.end() + 1] in ":-+=?"
            escaped = script[match.start() - 1 : match.start()] == "\\"
            name = match["result"] or match["braced"] or match["bare"]
            yield Variable(name, match[0], required=match.start() < start and not (has_default or escaped))
    for arithmetic in _ARITHMETIC.findall(script):
        for name in re.findall(NAME, arithmetic):
            yield Variable(name, name, required=False)


def may_set(script: str, name: str) -> bool:
    return re.search(rf"(?<![\w$/.{{-]){name}\b|\b(?:source|eval)\s|(?:^|[;&\s])\.\s", script) is not None


def rename(script: str, names: dict[str, str]) -> str:
    """Rewrites each `${task.result}` in `names` as the shell variable that carries it."""

    def replace(match: re.Match[str]) -> str:
        return f"${{{names[match['result']]}}}" if match["result"] in names else match[0]

    return _VARIABLE.sub(replace, script)
