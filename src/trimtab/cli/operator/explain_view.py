"""Prints why an object is as it is."""

from collections.abc import Iterator

import click
from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from trimtab.cli.views.text import safe
from trimtab.operator.api.failures import title
from trimtab.operator.preview.explain import EventSummary, Explanation, Node

_COLOURS = {"ready": "green", "waiting": "yellow", "failed": "red", "absent": "bright_black"}
_MOST_LINES = 10


def lines(explanation: Explanation) -> Iterator[str]:
    # click removes the colours if the output is no terminal. The width keeps each object on one line.
    console = Console(force_terminal=True, width=100_000)
    with console.capture() as captured:
        console.print(_tree(explanation.tree, ""))
    yield captured.get().rstrip()
    if explanation.operator_class:
        yield f"\nClass: {safe(explanation.operator_class)}"
    conditions = [
        f"{entry['type']}={entry['status']}  {entry.get('reason', '')}  {entry.get('message', '')}".rstrip()
        for entry in explanation.conditions
    ]
    waits = explanation.waits_for
    if len(waits) > _MOST_LINES:
        waits = [*waits[:_MOST_LINES], f"and {len(waits) - _MOST_LINES:,} more"]
    sections = {
        "Conditions": conditions,
        "Waits for": waits,
        "Last error": [_event(explanation.last_error)] if explanation.last_error else [],
        "Events": [_event(event) for event in explanation.events[-_MOST_LINES:]],
    }
    for heading, entries in sections.items():
        yield "\n" + click.style(f"{heading}:", bold=True) + ("" if entries else " none")
        yield from (f"  {safe(entry)}" for entry in entries)


def _tree(node: Node, namespace: str) -> Tree:
    name = safe(title(node.kind, (node.namespace, node.name), namespace))
    why = node.why.removeprefix("is not ready: ")  # The state already shows this.
    tree = Tree(Text.assemble(f"{name}  ", (node.state, _COLOURS[node.state]), why and f": {safe(why)}"))
    tree.children = [_tree(child, node.namespace) for child in node.children]
    return tree


def _event(event: EventSummary) -> str:
    return f"{event.time}  {'Warning' if event.warning else 'Normal'}  {event.reason}  {event.message}"
