"""Finds the values that a bash script mentions. It reads just enough of bash to tell quoted text apart."""

import functools
import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from trimtab.workflow.spec.values import NAME, RESULT

# Not compiled here, since many scripts need none of them and each start would pay for it.
_VARIABLE = rf"\$(?:(?<!\\\$)\{{(?P<result>{RESULT})\}}|\{{[#!]?(?P<braced>{NAME})|(?P<bare>{NAME}))"
_ARITHMETIC = r"(?m)\(\((.*?)(\)\)|$)"
_QUOTING = (
    r"""(?sm)\\.|"(?:[^"\\]|\\.)*+"|(?P<literal>'[^']*+'|(?<!\S)\#[^\n]*"""
    r"""|<<-?[ ]*['"\\](?P<end>\w+)\b.*?(?:^\t*(?P=end)$|\Z))"""
)


class Variable(Struct, frozen=True):
    name: str
    text: str
    # Whether bash would stop here if it were unset: it is not quoted, commented out or given a default.
    required: bool


def picks_interpreter(script: str) -> bool:
    return script.startswith("#!")


def steps(script: str) -> float:
    """The cost to the budget of finding, checking and renaming the script's variables."""
    if "$" not in script and "((" not in script:
        return 2
    return 5 + len(script) / (2 if "((" in script else 4) + 4 * script.count("$")


def variables(script: str) -> Iterator[Variable]:
    if "$" in script:
        literals = (match.span() for match in re.finditer(_QUOTING, script) if match["literal"])
        start = end = 0
        for match in re.finditer(_VARIABLE, script):
            while end <= match.start():
                start, end = next(literals, (len(script), len(script) + 1))
            has_default = bool(match["braced"]) and script[match.end() : match.end() + 1] in ":-+=?"
            escaped = script[match.start() - 1 : match.start()] == "\\"
            name = match["result"] or match["braced"] or match["bare"]
            yield Variable(name, match[0], required=match.start() < start and not (has_default or escaped))
    for arithmetic, closed in re.findall(_ARITHMETIC, script) if "((" in script else ():
        for name in re.findall(NAME, arithmetic) if closed else ():
            yield Variable(name, name, required=False)


def may_set(script: str, name: str) -> bool:
    words = _bare_words(script)
    return words is None or name in words


@functools.lru_cache(maxsize=1)
def _bare_words(script: str) -> frozenset[str] | None:
    """The words that could set a variable. None if the script runs other code, which could set any."""
    if re.search(r"\b(?:source|eval)\s|(?:^|[;&\s])\.\s", script):
        return None
    return frozenset(re.findall(r"(?<![\w$/.{-])\w+", script))


def rename(script: str, names: dict[str, str], keys: Collection[str]) -> str:
    """Rewrites each `${task.result}` in `names` as the shell variable that carries it.

    Hydra has its own `${map.key}`, so one of `keys` stays as it is where no shell would fill it in.
    """
    found = variables(script)

    def replace(match: re.Match[str]) -> str:
        is_text = not next(found).required and match["result"] in keys and "sh -c" not in script
        return f"${{{names[match['result']]}}}" if match["result"] in names and not is_text else match[0]

    return re.sub(_VARIABLE, replace, script)
