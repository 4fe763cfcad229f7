"""Puts times, sizes, results and tables into words."""

from collections.abc import Mapping, Sequence

import click

from trimtab.workflow.core.records import Record
from trimtab.workflow.spec.matrix import text_of

COLOURS = {
    "succeeded": "green",
    "cached": "cyan",
    "running": "blue",
    "waiting": "yellow",
    "failed": "red",
    "cancelled": "yellow",
    "skipped": "bright_black",
    "pending": "bright_black",
}


def safe(text: str) -> str:
    """Escapes control characters, so that the text stays on one line and cannot control a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shorten(text: str, most: int) -> str:
    return safe(text if len(text) <= most else f"{text[: most - 3]}...")


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else nouns or f'{noun}s'}"


def counts(by_state: Mapping[str, int]) -> str:
    return ", ".join(f"{by_state[state]:,} {state}" for state in COLOURS if by_state.get(state))


def pairs(values: Mapping[str, str]) -> str:
    return shorten(" ".join(f"{name}={shorten(value, 40)}" for name, value in list(values.items())[:40]), 160)


def results(record: Record) -> str:
    return pairs({name: text_of(value) for name, value in record.results.items()})


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A column with nothing in it is left out. `click.echo` drops the colours in a pipe."""
    from tabulate import tabulate

    shown = [number for number in range(len(header)) if any(row[number] for row in rows)]
    cells = [[_styled(header[number], safe(row[number])) for number in shown] for row in rows]
    titles = [click.style(safe(header[number]), bold=True) for number in shown]
    return tabulate([titles, *cells], tablefmt="plain", disable_numparse=True)


def _styled(column: str, cell: str) -> str:
    return click.style(cell, fg=COLOURS.get(cell)) if column == "STATE" else cell
