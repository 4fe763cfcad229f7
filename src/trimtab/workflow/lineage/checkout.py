"""Makes a folder in which `trimtab run` does a run again."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from trimtab.workflow.lineage import import_paths, layout, pinning, surroundings
from trimtab.workflow.lineage.layout import Layout
from trimtab.workflow.lineage.origin import RunOrigin
from trimtab.workflow.lineage.recorded_run import RecordedRun
from trimtab.workflow.lineage.screening import MASK
from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.spec import loading, paths
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.scan import Scanner

MISSING_LIST = f"{paths.STATE_FOLDER}/missing.txt"


class Checkout(NamedTuple):
    folder: Path
    # What to type there.
    command: str
    # A sentence for each file that the run needs and that could not be brought back.
    missing: list[str]
    notes: list[str]


def write(run: RecordedRun, to: Path, project: Scanner) -> Checkout:
    origin, tasks = run.require_origin(), run.workflow.tasks.values()
    layout.require_empty(to)
    (files := Layout(run, to, project, link_data=False)).write()
    notes = [*run.doubts(), *surroundings.differences(run, files.folder)]
    notes += [
        f"{path} will be fetched from its URL again, and may have changed there." for path in files.to_fetch
    ]
    if secrets := {name for task in tasks for name in task.secrets} - os.environ.keys():
        notes.append(f"Export {listed(sorted(secrets))} before you run it.")
    hidden = {name: text for name, text in run.given.items() if MASK in text}
    missing = [
        *files.missing_lines(),
        *(f"{path} is not recorded, as it may hold a secret. Copy it there." for path in origin.withheld),
        *(f"The param {name} held a secret. Give it with -p." for name in hidden),
    ]
    if missing:
        disk.write_whole(f"{files.folder}/{MISSING_LIST}", [os.fsencode(f"{line}\n") for line in missing])
    flags = pinning.pin(files.folder / origin.file, {n: v for n, v in run.given.items() if n not in hidden})
    search = import_paths.redirected(project.root, files.folder, origin.folder)
    return Checkout(files.folder, _command(run, origin, flags | hidden, search), missing, notes)


def _command(run: RecordedRun, origin: RunOrigin, params: dict[str, str], search: dict[str, str]) -> str:
    variables = surroundings.other_variables(origin) | search
    settings = [f"{name}={shlex.quote(text)}" for name, text in variables.items()]
    words = ["trimtab", "run", *[origin.file] * (origin.file != loading.DEFAULT_FILE)]
    words += [word for name, text in params.items() for word in ("-p", f"{name}={text}")]
    words += [word for task in run.summary.only for word in ("--only", task)]
    words += ["--isolate"] * run.summary.isolate + ["--cluster"] * run.on_cluster
    return " ".join([*settings, shlex.join(words)])
