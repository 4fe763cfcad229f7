"""Looks back at what runs started from: compares two, checks one out, traces a file, or debugs a task."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from trimtab.errors import UserError
from trimtab.workflow.api.engine import Engine
from trimtab.workflow.lineage import chain, checkout, debugging, diff
from trimtab.workflow.lineage.recorded_run import RecordedRun
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner


def _bare(engine: Engine, name: str, *, partial: bool = False) -> RecordedRun:
    """Without its files, which a search through many runs does not need."""
    found = engine.read(name, partial=partial)
    return RecordedRun(found.summary, found.states, found.store)


def open_run(engine: Engine, name: str) -> RecordedRun:
    run = _bare(engine, name)
    if not engine.on_cluster:
        return run.load()
    from trimtab.workflow.api.cluster import ClusterEngine
    from trimtab.workflow.cluster.client import shipped

    assert isinstance(engine, ClusterEngine)
    return shipped.load(run, engine.cluster)


def _project(engine: Engine) -> Scanner:
    state = StateFolder(engine.folder)
    return Scanner(str(state.root), Ledger(state.digests, writable=False))


def compare(engine: Engine, a: str, b: str) -> diff.RunDiff:
    return diff.compare(open_run(engine, a), open_run(engine, b))


def check_out(engine: Engine, name: str, to: Path) -> checkout.Checkout:
    return checkout.write(open_run(engine, name), to, _project(engine))


def check_out_whole(engine: Engine, name: str, to: Path, notify: Callable[[str], None]) -> Path:
    """Raises UserError if something is missing, after it has written the rest."""
    made = check_out(engine, name, to)
    for note in (*made.notes, *[f"Run it with: {made.command}"] * (made.command != "trimtab run")):
        notify(note)
    if made.missing:
        listed = "\n".join(made.missing[:20])
        raise UserError(f"{made.folder} lacks what {made.folder / checkout.MISSING_LIST} lists:\n{listed}")
    return made.folder


def debug_folder(engine: Engine, name: str, task: str | None, to: Path) -> debugging.DebugFolder:
    run = open_run(engine, name)
    return debugging.DebugFolder(run, debugging.choose(run, task), to, _project(engine))


def trace(engine: Engine, path: Path) -> chain.Lineage:
    """If several runs made the same content, this gives the newest."""
    if not os.path.exists(path):
        raise UserError(f"{path}: there is no such file or folder.")
    project = _project(engine)
    place = os.path.relpath(os.path.realpath(path), project.root)
    search, unread = chain.Search(project.scan(place, follow=True), place), []
    opened = functools.cache(functools.partial(open_run, engine))
    for summary in engine.summaries():
        try:
            found = search.find_in(_bare(engine, summary.run, partial=True))
        except UserError as error:
            unread.append(f" {summary.run} could not be searched: {error}")
            continue
        if found:
            return chain.Chain(opened).follow(opened(summary.run), *found)
    raise UserError(
        f"no run in {engine.place} made {path}. It was changed since, or is no task's output, "
        f"or its run is elsewhere or was removed.{''.join(unread[:1])}"
    )


def as_dict(document: msgspec.Struct) -> dict[str, Any]:
    """What `--json` prints, for Python."""
    return dict(json.loads(msgspec.json.encode(document)))
