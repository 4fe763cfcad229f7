"""Prints why an object is as it is."""

from collections.abc import Iterator

import click

from trimtab.cli.views.text import safe
from trimtab.operator.preview.explain import Explanation, Happening, Node

_COLOURS = {"ready": "green", "waiting": "yellow", "failed": "red", "absent": "bright_black"}
_MOST_LINES = 10


def lines(explanation: Explanation) -> Iterator[str]:
    yield from _tree(explanation.tree, explanation.tree.namespace, "", "")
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
        "Last error": [_happening(explanation.last_error)] if explanation.last_error else [],
        "Events": [_happening(event) for event in explanation.events[-_MOST_LINES:]],
    }
    for title, entries in sections.items():
        yield "\n" + click.style(f"{title}:", bold=True) + ("" if entries else " none")
        yield from (f"  {safe(entry)}" for entry in entries)


def _tree(node: Node, namespace: str, branch: str, trunk: str) -> Iterator[str]:
    where = f" in {node.namespace}" if node.namespace and (node.namespace != namespace or not branch) else ""
    title = safe(f"{node.kind.rpartition('/')[2]}/{node.name}{where}")
    state = click.style(node.state, _COLOURS[node.state])
    why = node.why.removeprefix("is not ready: ")  # The state says that.
    yield f"{branch}{title}  {state}" + (f": {safe(why)}" if why else "")
    for child in node.children:
        last = child is node.children[-1]
        yield from _tree(
            child, namespace, trunk + ("└─ " if last else "├─ "), trunk + ("   " if last else "│  ")
        )


def _happening(event: Happening) -> str:
    return f"{event.time}  {'Warning' if event.warning else 'Normal'}  {event.reason}  {event.message}"
