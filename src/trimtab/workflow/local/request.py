"""What the user asked to run, checked and merged with the settings of a resumed run. It writes nothing."""

import os
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from trimtab.errors import UserError
from trimtab.workflow.core.records import Summary
from trimtab.workflow.local import history
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.runner import checkpoint_migration
from trimtab.workflow.runner.cache.machine import Machine, this_platform
from trimtab.workflow.runner.cache.side_files import SideFiles
from trimtab.workflow.runner.context import RunContext
from trimtab.workflow.runner.observe.tracers import Tracers
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.model import Task, WorkflowFile
from trimtab.workflow.spec.params import Overrides
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.provenance import Provenance
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.urls import Urls

if TYPE_CHECKING:
    from trimtab.workflow.local.own_folder import OwnFolder

LATEST = ""


class Options(Struct, kw_only=True):
    params: dict[str, str] = {}
    # The text of each `--params` file, by its name.
    given_files: dict[str, str] = {}
    only: tuple[str, ...] = ()
    jobs: int | None = None
    no_cache: bool = False
    isolate: bool = False
    # A run's name, or LATEST.
    resume: str | None = None
    store: str | None = None


class RunRequest:
    def __init__(self, file: Path, options: Options, earlier: Summary | None = None) -> None:
        """`earlier` is the run that it resumes, whose settings hold unless `options` gives others."""
        self.file, self.options, self.earlier = file, options, earlier
        self.state = StateFolder(file.parent)
        before = earlier or Summary(run="", workflow="", file="", started=time.time())
        self.only = list(options.only or before.only)
        self.isolate = options.isolate or before.isolate
        self.store_url = options.store or before.store
        for text in (file.name, self.store_url or "", *options.params, *options.params.values()):
            if text.encode(errors="replace").decode() != text:
                raise UserError(f"{text!a} is not UTF-8 text, which the history needs. Rename it.")
        self.started = before.started
        given = Overrides(earlier=before.given, files=options.given_files, flags=options.params)
        self.workflow: WorkflowFile = loading.load(file, given, only=self.only)
        self.params = self.workflow.given
        selected = self.workflow.select(self.only)
        self.tasks: list[Task] = [task for task in self.workflow.tasks.values() if task.name in selected]
        self.forced = frozenset((options.only or selected) if options.no_cache else ())

    def run_folder(self) -> RunFolder:
        """The resumed run's folder, or else a new one that does not exist yet."""
        if self.earlier:
            return RunFolder(self.state.runs / self.earlier.run)
        return history.new_run(self.state, self.workflow.name)

    def secrets(self) -> dict[str, str]:
        wanted = {name: task.name for task in self.tasks for name in task.secrets}
        problem = '{}: task "{}" has the secret {}, which is not set. Export it before the run.'
        if missing := [
            problem.format(self.file, task, n) for n, task in wanted.items() if n not in os.environ
        ]:
            raise UserError("\n".join(missing))
        return {name: os.environ[name] for name in wanted}

    def resume_command(self, run: str) -> str:
        file = [] if self.file == Path(loading.DEFAULT_FILE) else [str(self.file)]
        return shlex.join(["trimtab", "run", *file, "--resume", run])

    def _how_to_resume(self, run: str, checkpoint: str) -> str | None:
        folder = RunFolder(self.state.runs / run)
        is_left = (folder.checkpoints / f"{checkpoint}.json").exists() and not folder.is_live()
        return self.resume_command(run) if is_left else None

    def context(
        self,
        run: RunFolder,
        store: Store,
        secrets: Mapping[str, str],
        *,
        writable: bool,
        own: "OwnFolder | None" = None,
    ) -> RunContext:
        state, place = self.state, own.state if own else self.state
        hidden = {name for task in self.workflow.tasks.values() for name in task.secrets}
        hidden |= {name for name in os.environ if name.startswith("TRIMTAB_")} - {"TRIMTAB_STORE"}
        digests = Ledger(state.digests, writable=writable)
        digests = own.digests(digests) if own else digests
        # The start time by the disk's clock, read from the scratch folder that the run has just made.
        # In a copy no link counts as the user's, since other runs would write through it too.
        began = 0 if own else state.scratch.stat().st_ctime_ns if writable else 2**63
        outputs = Provenance(Ledger(place.outputs), str(state.runs), began=began) if own else None
        return RunContext(
            root=str(place.root),
            store=store,
            project_root=str(state.root),
            internal=(str(state.path), os.path.realpath(state.path)),
            machine=Machine(digests, lambda: state.read_private_key(create=writable)),
            tracers=Tracers(str(place.scratch)),
            provenance=outputs or history.provenance(state, writable=writable, began=began),
            side_files=SideFiles(Ledger(state.ledger_of(self.file.name, "side-files"), writable=writable)),
            how_to_resume=self._how_to_resume,
            urls=Urls(Ledger(place.transfers, writable=writable)),
            digests=digests,
            keys=Ledger(state.ledger_of(self.file.name, "keys"), writable=writable),
            scratch=str(place.scratch),
            replaced=str(state.replaced / run.name),
            unstored=str(state.unstored / state.ledger_of(self.file.name, "of").stem)
            if self.store_url
            else None,
            metrics=str(run.logs / "metrics"),
            checkpoints=str(run.checkpoints),
            old_checkpoints=checkpoint_migration.without_metadata(str(run.checkpoints)),
            platform=this_platform(),
            environment={name: value for name, value in os.environ.items() if name not in hidden},
            secrets=dict(secrets),
        )
