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
    # By hand and by column, since a table library takes seconds over 10,000 runs.
    columns = [
        _column(safe(title), cells)
        for title, cells in zip(header, zip(*rows, strict=True), strict=False)
        if any(cells)
    ]
    return "\n".join("  ".join(line).rstrip(" ") for line in zip(*columns, strict=True))


def _column(title: str, given: Sequence[str]) -> list[str]:
    """The title and the cells, styled and padded to one width."""
    cells = [title, *(given if "".join(given).isprintable() else map(safe, given))]
    widths = list(map(len if "".join(cells).isascii() else _width, cells))
    if title == "STATE":
        styled = {cell: click.style(cell, fg=COLOURS.get(cell)) for cell in set(cells)}
        cells = list(map(styled.__getitem__, cells))
    cells[0], widest = click.style(title, bold=True), max(widths)
    return [cell + " " * (widest - width) for cell, width in zip(cells, widths, strict=True)]


def _width(cell: str) -> int:
    from rich.cells import cell_len

    return cell_len(cell)
