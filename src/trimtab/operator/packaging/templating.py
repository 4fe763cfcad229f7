"""Turns manifests into Helm templates, so that a chart is never written a second time by hand.

The manifests are built with placeholders, once for each setting of the chart's switches. Lines that differ
go under an `if`.
"""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from trimtab.kube.objects import Object
from trimtab.kube.printing import to_yaml

_MARK = "\0"  # No name or argument can hold it.


def placeholder(expression: str) -> str:
    """Stands for a Go template's expression, in or as a string."""
    return f"{_MARK}{expression}{_MARK}"


@dataclass(frozen=True)
class Value:
    """A field that is one of the chart's values. An optional one is left out when it is empty."""

    name: str
    optional: bool = True


def expression(text: str) -> str:
    """A Go template's expression that gives the text, with its placeholders filled in."""
    parts = text.split(_MARK)
    terms = [part if index % 2 else json.dumps(part) for index, part in enumerate(parts) if part]
    return terms[0] if len(terms) == 1 else f"(print {' '.join(terms)})"


def template_lines(manifests: Iterable[Object]) -> list[str]:
    actions: list[str | Value] = []

    def set_aside(action: str | Value) -> str:
        actions.append(action)
        return f"{_MARK}{len(actions) - 1}"

    def prepare(node: Any, key: str = "") -> Any:
        if isinstance(node, dict):
            return {name: prepare(inner, name) for name, inner in node.items()}
        if isinstance(node, list):
            # A rule on one line, so that an `if` takes it whole.
            return [set_aside(_inline(each)) if key == "rules" else prepare(each) for each in node]
        if isinstance(node, Value):
            return set_aside(node)
        return set_aside(_inline(node)) if _needs_action(node) else node

    def restore(line: str) -> str:
        if not (match := re.fullmatch(r'(.*)"\\0(\d+)"', line)):
            return line
        start, action = match[1], actions[int(match[2])]
        if isinstance(action, str):
            return start + action
        if not action.optional:
            return f"{start}{{{{ toJson .Values.{action.name} }}}}"
        return f"{{{{- with .Values.{action.name} }}}}\n{start}{{{{ toJson . }}}}\n{{{{- end }}}}"

    prepared = [prepare(manifest) for manifest in manifests]
    return [restore(line) for line in to_yaml(prepared).splitlines()]


def _needs_action(node: Any) -> bool:
    return isinstance(node, str) and (_MARK in node or "{{" in node)


def _inline(node: Any) -> str:
    if isinstance(node, dict):
        return "{" + ", ".join(f"{key}: {_inline(inner)}" for key, inner in node.items()) + "}"
    if isinstance(node, list):
        return f"[{', '.join(map(_inline, node))}]"
    return f"{{{{ quote {expression(node)} }}}}" if _needs_action(node) else json.dumps(node)


def branched(render: Callable[[set[str]], list[str]], switches: Sequence[str]) -> list[str]:
    """Lines that come out as `render(on)`, where `on` holds the switches whose values are true."""
    if not switches:
        return render(set())
    switch, *rest = switches
    on, off = branched(lambda others: render({switch, *others}), rest), branched(render, rest)
    merged: list[str] = []
    for tag, a, b, c, d in difflib.SequenceMatcher(None, on, off, autojunk=False).get_opcodes():
        if tag == "equal":
            merged += on[a:b]
            continue
        block = [f"{{{{- if .Values.{switch} }}}}", *on[a:b], *(["{{- else }}", *off[c:d]] if c < d else [])]
        if a == b:
            block = [f"{{{{- if not .Values.{switch} }}}}", *off[c:d]]
        # As one element, so that an outer `if` cannot cut through it.
        merged.append("\n".join([*block, "{{- end }}"]))
    return merged
