"""Puts the difference between two runs, and the chain behind a file, into words."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import click

from trimtab.cli.views import text
from trimtab.workflow.lineage.chain import Lineage, Step, StepInput
from trimtab.workflow.lineage.diff import Change, RunDiff
from trimtab.workflow.lineage.recorded_run import Content
from trimtab.workflow.spec.nested import text_of

T = TypeVar("T")
_MOST_ROWS, _WIDEST = 50, 70
_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def difference(found: RunDiff) -> str:
    def section(title: str, changes: list[Change[T]], show: Callable[[T], str]) -> str:
        rows = [
            [change.name, *("-" if value is None else show(value) or '""' for value in (change.a, change.b))]
            for change in changes[:_MOST_ROWS]
        ]
        more = f"\n{len(changes) - len(rows):,} more are in --json." * (len(changes) > len(rows))
        return (
            text.table((title, found.a, found.b), [_shortened(*row) for row in rows]) + more if rows else ""
        )

    sections = [
        section("PARAM", found.params, str),
        section("RESULT", found.results, text_of),
        section("DATA", found.data, _content),
        section("PACKAGE", found.packages, str),
        section("VARIABLE", found.variables, str),
        section("GIT", found.git, str),
        section("HARDWARE", found.hardware, str),
        *(_patch(change.diff, change.read) for change in found.code),
    ]
    return "\n\n".join(filter(None, sections))


def _shortened(name: str, a: str, b: str) -> list[str]:
    """Two long values are shown from just before where they part."""
    same = next(
        (at for at, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), min(len(a), len(b))
    )
    cut = same - 20 if same > _WIDEST - 10 else 0
    return [name, *(text.shorten(f"...{value[cut:]}" if cut else value, _WIDEST) for value in (a, b))]


def _content(content: Content) -> str:
    return f"{content.digest[:12]} {text.size(content.size)}".strip()


def _patch(diff: str, is_read: bool) -> str:
    lines = ["\t".join(map(text.safe, line.split("\t"))) for line in diff.removesuffix("\n").split("\n")]
    head = [click.style(line, bold=True) for line in lines[:2]]
    body = [click.style(line, fg=_LINE_COLOURS.get(line[:1])) for line in lines[2:]]
    return "\n".join([*["No task read this file:"] * (not is_read), *head, *body])


def chain(found: Lineage) -> str:
    """Each input is indented below what was made from it."""
    lines, shown = [], set[int]()
    pending = [(0, StepInput(path=found.output, step=0))]
    while pending:
        depth, item = pending.pop()
        indent, name = "  " * depth, click.style(text.safe(item.path), bold=item.step is not None)
        if item.step is None:
            lines.append(f"{indent}{name}  {text.safe(', '.join(_source(item)))}")
            continue
        step, is_new = found.steps[item.step], item.step not in shown
        about = "".join(f", {fact}" for fact in _facts(step)) if is_new else ", as above"
        lines.append(f"{indent}{name}  {text.safe(f'made by {step.task} in {step.run}{about}')}")
        pending += [(depth + 1, each) for each in reversed(step.inputs)] if is_new else []
        shown.add(item.step)
    return "\n".join(lines)


def _source(item: StepInput) -> Iterator[str]:
    yield from [text.plural(item.files, "file")] * (item.files > 1)
    yield from [] if item.size is None else [text.size(item.size)]
    yield from filter(None, (item.digest and item.digest[:12], item.url))
    yield from [] if item.volume is None else [f"volume {item.volume}".strip()]


def _facts(step: Step) -> Iterator[str]:
    commit = step.commit and f"commit {step.commit[:10]}{' with changes' * step.uncommitted}"
    yield from filter(None, (step.started, step.user, commit, text.pairs(step.values)))
