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


def lay_out(
    attempt: AttemptRunner, base: RunContext, root: str, snapshot: Tree, source_inputs: Tree
) -> RunContext:
    """`source_inputs` holds the inputs that no task makes. Both trees are in the store."""
    context = structs.replace(
        base,
        root=root,
        provenance=Provenance(),
        side_files=SideFiles(Ledger()),
        urls=Urls(Ledger()),
        digests=Ledger(),
    )
    wanted = dict(source_inputs)
    for location in attempt.part.inputs:
        wanted |= inputs.in_store(context.store, location, attempt.part.artifacts)
    # Links above an input or an output become real folders. A link to a bigger disk would be broken here.
    above = {parent for output in attempt.part.outputs for parent in paths.parents(output.path)}
    folders = {path for path in above & snapshot.keys() if snapshot[path].kind == "link"}
    folders.update(parent for path in wanted for parent in paths.parents(path))
    tree = snapshot | dict.fromkeys(folders, FOLDER) | wanted
    writable = {p: e._replace(mode=e.mode | 0o700) for p, e in tree.items() if e.kind == "folder"}
    attempt.workspace(context).write("", tree | writable | {"": FOLDER}, {})
    return context


def link_volumes(root: str | Path, volumes: Mapping[str, str]) -> None:
    for path, target in volumes.items():
        if not os.path.lexists(place := Path(root, path)):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(target)
