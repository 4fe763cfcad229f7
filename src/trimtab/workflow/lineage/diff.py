"""Finds what differs between two runs."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from msgspec import Raw, Struct

from trimtab.text import decode
from trimtab.workflow.lineage.recorded_run import Content, RecordedRun
from trimtab.workflow.lineage.screening import TABLES, SecretScreen
from trimtab.workflow.lineage.selection import is_source
from trimtab.workflow.runner.failures import printable
from trimtab.workflow.spec import nested
from trimtab.workflow.store.tree import Damaged

T = TypeVar("T")
# A larger file is compared by its digest. The second limit is for text that is neither code nor config.
_LARGEST_SOURCE, _LARGEST_TEXT = 2**22, 2**16
# difflib takes quadratic time on many similar lines.
_MOST_LINES, _MOST_DIFFS = 5000, 500


class Change(Struct, Generic[T]):
    """None stands for a value that the run does not have."""

    name: str
    a: T | None
    b: T | None


class CodeChange(Struct):
    path: str
    # False if no task of either run read it.
    read: bool
    diff: str


class RunDiff(Struct, kw_only=True):
    a: str
    b: str
    params: list[Change[str]]
    results: list[Change[Raw]]
    code: list[CodeChange] = []
    data: list[Change[Content]] = []
    packages: list[Change[str]] = []
    variables: list[Change[str]] = []
    git: list[Change[str]] = []
    hardware: list[Change[str]] = []
    notes: list[str] = []


def compare(a: RecordedRun, b: RecordedRun) -> RunDiff:
    found = RunDiff(
        a=a.name,
        b=b.name,
        params=_changes(a.params, b.params),
        results=_changes(_results(a), _results(b)),
        notes=list(map(printable, dict.fromkeys([*a.doubts(), *b.doubts()]))),
    )
    if not (a.origin and b.origin):
        return found
    _compare_files(a, b, found)
    found.git = _changes(_commit(a), _commit(b))
    if a.on_cluster != b.on_cluster:
        found.notes.append(
            "One ran on a cluster and the other did not, so their packages cannot be compared."
        )
        return found
    images = _changes(_images(a), _images(b))
    # A task that did not run has no image.
    found.packages = _changes(a.origin.packages, b.origin.packages) + [c for c in images if c.a and c.b]
    found.hardware = _changes(a.origin.hardware, b.origin.hardware)
    found.variables = _changes(
        *(
            {n: "(not recorded)" if v is None else v for n, v in o.variables.items()}
            for o in (a.origin, b.origin)
        )
    )
    for name in sorted(a.origin.hidden.keys() & b.origin.hidden.keys()):
        (key, digest), (other_key, other) = a.origin.hidden[name], b.origin.hidden[name]
        if key != other_key:
            found.notes.append(f"${printable(name)} may differ. Its value is not recorded.")
        elif digest != other:
            found.variables.append(Change(printable(name), "(not recorded)", "(another value)"))
    return found


def _changes(a: Mapping[str, T], b: Mapping[str, T]) -> list[Change[T]]:
    names = dict.fromkeys([*a, *b])
    return [Change(printable(name), a.get(name), b.get(name)) for name in names if a.get(name) != b.get(name)]


def _results(run: RecordedRun) -> dict[str, Raw]:
    return {
        f"{record.name}.{path}": value
        for record in run.states.records()
        for path, value in nested.leaves(record.results)
    }


def _images(run: RecordedRun) -> dict[str, str]:
    return {f"image of {record.task}": record.image for record in run.states.records() if record.image}


def _commit(run: RecordedRun) -> dict[str, str]:
    if not (git := run.origin and run.origin.git):
        return {}
    found = {
        "commit": git.commit,
        "branch": git.branch,
        "remote": git.remote,
        "uncommitted": ", ".join(git.changed),
    }
    return {name: printable(text) for name, text in found.items() if text}


def _compare_files(a: RecordedRun, b: RecordedRun, found: RunDiff) -> None:
    contents, used = (a.contents, b.contents), set[str]()
    for run, own in zip((a, b), contents, strict=True):
        origin = run.require_origin()
        used.update(own if origin.read is None else (origin.file, *origin.read, *run.data))
    for path in sorted(contents[0].keys() | contents[1].keys(), key=lambda path: (path not in used, path)):
        before, after = (own.get(path) for own in contents)
        if before == after:
            continue
        # A file that is not code or config, and that no task read, is as a rule a log or a note.
        if path not in used and not is_source(path):
            continue
        text = _unified(a, b, path) if len(found.code) < _MOST_DIFFS else None
        if text:
            found.code.append(CodeChange(printable(path), path in used, text))
        else:
            found.data.append(Change(printable(path), before, after))
    for path in sorted(a.files.keys() & b.files.keys()):
        one, other = a.files[path], b.files[path]
        if one.kind == other.kind == "link" and one != other:
            targets = f"-a link to {one.content}\n+a link to {other.content}\n"
            found.code.append(
                CodeChange(printable(path), True, printable(f"--- a/{path}\n+++ b/{path}\n{targets}"))
            )


def _unified(a: RecordedRun, b: RecordedRun, path: str) -> str | None:
    """None for what is data, or cannot be shown."""
    before, after = _lines(a, path), _lines(b, path)
    if before is None or after is None:
        return None
    names = [f"{side}/{path}" if path in run.files else "/dev/null" for side, run in (("a", a), ("b", b))]
    return printable("".join(_with_line_ends(difflib.unified_diff(before, after, names[0], names[1]))))


def _lines(run: RecordedRun, path: str) -> list[str] | None:
    entry, screen = run.files.get(path), SecretScreen()
    if path in run.data or path.endswith(TABLES) or screen.is_secret_file(path):
        return None
    if entry is None or entry.kind != "file":
        return []
    if entry.size > (_LARGEST_SOURCE if is_source(path) else _LARGEST_TEXT):
        return None
    try:
        # What was shipped to a cluster has not been screened, since its pods need every file whole.
        content = screen.content(path, run.content(path))
    except Damaged:
        return None
    if content is None or "\0" in (text := decode(content, "replace")):
        return None
    # Not splitlines, which also splits at a form feed.
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + [last] * bool(last) if len(whole) <= _MOST_LINES else None


def _with_line_ends(lines: Iterator[str]) -> Iterator[str]:
    return (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
