"""Compares this machine's packages, variables and outside files with those that a run had."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from trimtab.workflow.lineage import machine
from trimtab.workflow.lineage.origin import DataFile, RunOrigin
from trimtab.workflow.lineage.recorded_run import RecordedRun
from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.spec import paths
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner


def other_variables(origin: RunOrigin) -> dict[str, str]:
    """The recorded variables that have another value here. Which GPUs it had is not a setting to repeat."""
    return {
        name: text
        for name, text in origin.variables.items()
        if text not in (None, os.environ.get(name))
        and text
        and name.isidentifier()
        and name != "CUDA_VISIBLE_DEVICES"
    }


def differences(run: RecordedRun, folder: Path) -> Iterator[str]:
    """A sentence for each. If the packages differ, it lists the run's in a file in `folder`."""
    origin, requirements = run.require_origin(), folder / paths.STATE_FOLDER / "requirements.txt"
    sites = machine.default_sites(os.environ)
    here = machine.merged({site: machine.packages(site, Ledger()) for site in sites})
    if other := [" ".join(each) for each in origin.packages.items() if each not in here.items()]:
        lines = (_requirement(name, version) for name, version in origin.packages.items())
        disk.write_whole(str(requirements), [os.fsencode(f"{line}\n") for line in lines])
        yield f"It had {listed(other)}, unlike the Python on your PATH. {requirements} lists its packages."
    if unset := [f"${n}" for n, text in origin.variables.items() if text is None and n not in os.environ]:
        yield f"It had a value for {listed(unset)}, which is not recorded and which you have not set."
    if gone := [path for path, file in run.data.items() if path[:1] == "/" and not _is_here(path, file)]:
        yield f"It read {listed(gone)} outside its folder, which this machine lacks or has changed."


def _is_here(path: str, file: DataFile) -> bool:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path) and (status := os.stat(path)).st_size == file.size:
            return not file.digest or Scanner("", Ledger()).digest(path, status) == file.digest
    return False


def _requirement(name: str, version: str) -> str:
    number, _, source = version.partition(" from ")
    if source:
        return f"{name} @ {source}"
    return f"# {name} {version}" if name == "python" or " " in version else f"{name}=={number}"
