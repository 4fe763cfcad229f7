"""Makes a new folder for one attempt: the snapshot, its inputs, and nothing else."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from trimtab.workflow.runner.attempt import AttemptRunner
from trimtab.workflow.runner.cache import inputs
from trimtab.workflow.runner.cache.side_files import SideFiles
from trimtab.workflow.runner.context import RunContext
from trimtab.workflow.spec import paths
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.provenance import Provenance
from trimtab.workflow.store.tree import FOLDER, Tree
from trimtab.workflow.store.urls import Urls


def lay_out(attempt: AttemptRunner, base: RunContext, root: str, snapshot: Tree, brought: Tree) -> RunContext:
    """`brought` holds the inputs that no task makes. Every file of both trees is in the store."""
    context = structs.replace(
        base,
        root=root,
        provenance=Provenance(),
        side_files=SideFiles(Ledger()),
        urls=Urls(Ledger()),
        digests=Ledger(),
    )
    wanted = dict(brought)
    for location in attempt.part.inputs:
        wanted |= inputs.in_store(context.store, location, attempt.part.artifacts)
    # An input's folder is real here, even where the snapshot has a link.
    parents = {parent: FOLDER for path in wanted for parent in paths.with_parents(path.rpartition("/")[0])}
    # An output's folder is real too, because the user's link to a bigger disk is broken here.
    above = (
        parent
        for output in attempt.part.outputs
        for parent in paths.with_parents(output.path.rpartition("/")[0])
    )
    tree = (
        snapshot
        | {parent: FOLDER for parent in above if parent in snapshot and snapshot[parent].kind == "link"}
        | parents
        | wanted
    )
    writable = {p: e._replace(mode=e.mode | 0o700) for p, e in tree.items() if e.kind == "folder"}
    attempt.workspace(context).write("", tree | writable | {"": FOLDER}, {})
    return context


def link_volumes(root: str | Path, volumes: Mapping[str, str]) -> None:
    for path, target in volumes.items():
        if not os.path.lexists(place := Path(root, path)):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(target)
