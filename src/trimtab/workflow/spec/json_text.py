"""Writes YAML values as JSON, keeping each number as it was typed, and prepares JSON for the YAML parser."""

import json
import re

from trimtab.workflow.spec import budget, nested
from trimtab.yaml_nodes import ListNode, MapNode, Node, Scalar

# A leading zero makes it text, since YAML 1.1 and 1.2 disagree on its value.
_NUMBER = r"(?a)(?:\+|(-))?(?=\.?\d)(0|[1-9](?:_?\d)*)?(\.\d*)?([eE][+-]?\d+)?"
_BOOLEANS = ("true", "True", "TRUE", "false", "False", "FALSE")
# What JSON allows and YAML refuses or changes: a character written as two escapes, and control characters.
_NOT_YAML = r"(?i)\\\\|(\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|[\x7f-\x9f\u2028\u2029\ufffe\uffff])"


def as_yaml(text: str) -> str:
    """Text that does not start as JSON does is left as it is."""

    def escape(match: re.Match[str]) -> str:
        character = match[1] and json.loads(f'"{match[1]}"')
        return f"\\U{ord(character):08x}" if character else match[0]

    budget.spend(len(text) / 20 + text.count("\\"))
    return re.sub(_NOT_YAML, escape, text) if text.lstrip().startswith(("{", "[")) else text


def of(node: Node) -> str:
    budget.spend(3)
    if isinstance(node, MapNode):
        return nested.join_map({key: of(item) for key, item in node.items.items()})
    if isinstance(node, ListNode):
        return f"[{', '.join(map(of, node.items))}]"
    return literal(node) or nested.as_string(node.text)


def literal(scalar: Scalar) -> str | None:
    """The JSON of a number, a boolean or null. None for text."""
    if not scalar.plain:
        return None
    if scalar.is_null:
        return "null"
    if scalar.text in _BOOLEANS:
        return scalar.text.lower()
    if not (number := re.fullmatch(_NUMBER, scalar.text)):
        return None
    sign, whole, fraction, exponent = number.groups("")
    return f"{sign}{whole.replace('_', '') or '0'}{'.0' if fraction == '.' else fraction}{exponent}"
