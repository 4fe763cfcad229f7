"""Reads the task's spec, makes its folder, runs the attempt, and reports it in the termination message."""

import base64
import contextlib
import io
import os
import signal
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from trimtab.errors import UserError
from trimtab.workflow.core import ranks
from trimtab.workflow.core.records import DONE, Artifact, TaskOutcome
from trimtab.workflow.core.scope import Scope
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.core.task_instances import Group
from trimtab.workflow.metrics import chunks
from trimtab.workflow.pod import credentials, environment, image, task_spec, termination_message
from trimtab.workflow.pod.console import Console
from trimtab.workflow.pod.metrics_uploads import MetricsUploads
from trimtab.workflow.runner import checkpoint_migration, commands, sandbox
from trimtab.workflow.runner.attempt import AttemptRunner
from trimtab.workflow.runner.cache import inputs
from trimtab.workflow.runner.cache.machine import Machine
from trimtab.workflow.runner.cache.side_files import SideFiles
from trimtab.workflow.runner.checkpoint import ledger_name
from trimtab.workflow.runner.context import RunContext, Stop
from trimtab.workflow.runner.failures import FAILURES, failure
from trimtab.workflow.runner.observe.tracers import Tracers
from trimtab.workflow.runner.uploads import Uploads
from trimtab.workflow.spec import values
from trimtab.workflow.spec.model import Task
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.backends.backend import unmetered
from trimtab.workflow.store.backends.errors import Unavailable
from trimtab.workflow.store.gc import claims
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.provenance import Provenance
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import Store, file_stem, logs_path, manifest_path
from trimtab.workflow.store.tree import Damaged, Tree, join
from trimtab.workflow.store.urls import Urls

if TYPE_CHECKING:
    from trimtab.workflow.runner.group.rank import Rank

STORE_SECONDS = 120.0
_OWN_FOLDERS = (task_spec.WORK, task_spec.PART, task_spec.RUNTIME, task_spec.CREDENTIALS, task_spec.IMAGE)
# An extra field in an instance's stored key: the run, name and path of its last checkpoint.
_CHECKPOINT = "its checkpoint"


def run(base: str, message_file: str) -> int:
    stop = Stop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(stop, "asked", True))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        outcome, report = _Pod(base, stop).run()
    except (UserError, BadValue, OSError) as error:
        outcome = TaskOutcome(state="failed", reason=str(error))
        report = termination_message.encode(outcome, termination_message.SURE_ROOM, (), None)
    Path(message_file).write_bytes(report)
    return 0 if outcome.state in DONE else outcome.exit_code or (143 if outcome.state == "cancelled" else 1)


class _Pod:
    def __init__(self, base: str, stop: Stop) -> None:
        self._base, self._stop, self._work = base, stop, f"{base}/{task_spec.WORK}"
        self._spec = given = task_spec.read(Path(base, task_spec.PART))
        inherited = environment.for_task(base)
        self._rank_number = int(inherited.pop(task_spec.RANK_VARIABLE)) if given.meeting else 0
        self._rank: Rank | None = None
        credentials.load(base)
        commands.SPARE_BASH.append(f"{base}/{task_spec.RUNTIME}/bin/bash")
        self._store = Store.at(given.store or f"file://{self._work}/store")
        self._console = Console(
            Path(self._work, "log") if given.store else None,
            stop,
            lambda: credentials.renew(base),
            given.new_credentials,
        )
        os.makedirs(f"{self._work}/scratch", exist_ok=True)
        self._context = RunContext(
            root=self._work,
            store=self._store,
            project_root=f"{self._work}/folder",
            internal=tuple(f"{base}/{name}" for name in _OWN_FOLDERS),
            is_shared=bool(given.store),
            machine=Machine(Ledger(), lambda: os.urandom(32), image.mounts()),
            tracers=Tracers(f"{self._work}/scratch", fork=True),
            provenance=Provenance(),
            side_files=SideFiles(Ledger()),
            image=image.ImageDigestFile(base, stop),
            how_to_resume=lambda run, _: f"trimtab run --cluster --resume {run}",
            urls=Urls(Ledger()),
            digests=Ledger(),
            keys=Ledger(),
            scratch=f"{self._work}/scratch",
            replaced=f"{self._work}/replaced",
            checkpoints=f"{self._work}/checkpoints",
            metrics=f"{self._work}/{chunks.FOLDER}" if given.store else None,
            platform=given.image,
            secrets={name: inherited.pop(name, "") for name in given.task.secrets},
            environment=inherited,
            python=self._fetch_python,
        )
        stem = file_stem(given.record.name)
        self._store_paths = (
            f"checkpoints/{given.uid}/{stem}.json",
            f"keys/{file_stem(given.workflow)}/{stem}.json",
        )
        self._checkpoint, self._last_key = (join(self._store.top, path) for path in self._store_paths)
        own = file_stem(ranks.name_of(given.record.name, self._rank_number))
        self._log = self._store.log_name(given.values[values.RUN], f"{own}.{given.launch}.log")
        self._log_size = 0
        self._has_checkpoint = given.launch > 1
        if given.store:
            self._console.uploads = Uploads(
                self._context.checkpoints, self._context.scratch, self._save_checkpoint, self._save_log
            )
            self._console.uploads.is_rank = given.meeting is not None
            self._console.metrics = MetricsUploads(self._save_metrics)

    def run(self) -> tuple[TaskOutcome, bytes]:
        given = self._spec
        try:
            outcome = self._begin()
            store = self._store if given.store else None
            report = termination_message.encode(outcome, given.message_bytes, given.task.steering, store)
        except FAILURES as error:
            outcome = failure(error, self._context)
            report = termination_message.encode(outcome, given.message_bytes, (), None)
        finally:
            self._console.ended(None)
            self._context.tracers.close()
        if given.store:
            try:
                self._upload_at_end(outcome)
            except (UserError, OSError) as error:
                self._console.notice(f"warning: its checkpoint, log or metrics are not in the store: {error}")
        return outcome, report

    def _begin(self) -> TaskOutcome:
        given, store = self._spec, self._store
        # Fork the tracer now, while this process is small and has one thread.
        self._context.tracers.prepare()
        self._wait_for_store()
        if given.store:
            store.claim_for(given.home or claims.SOME_CLUSTER, given.values[values.RUN], self._console.notice)
        if given.folder.blobs:
            self._unpack(given.folder.blobs)
        part = self._part()
        if not given.meeting:
            return self._attempt(part)
        from trimtab.workflow.runner.group.exchange import Exchange
        from trimtab.workflow.runner.group.rank import Rank

        store.claim([logs_path(part.run)])
        exchange = Exchange(
            store, store.log_name(part.run, f"ranks/{file_stem(part.name)}"), given.meeting.launch
        )
        self._rank = Rank(part, self._rank_number, exchange, given.meeting.address, self._console, self._stop)

        def attempt() -> TaskOutcome:
            try:
                return self._attempt(part)
            except FAILURES as error:
                return failure(error, self._context)

        return self._rank.run(attempt)

    def _wait_for_store(self) -> None:
        """A new pod's network, and the service that gives it an identity, may take a while to start."""
        deadline = time.monotonic() + STORE_SECONDS
        while True:
            try:
                return self._store.check(create=True)
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
            self._stop.check()
            time.sleep(1)

    def _fetch_python(
        self, task: Task, notify: Callable[[str], None], check_stop: Callable[[], None]
    ) -> Path:
        from trimtab.workflow.pod import python_environment

        def meter(label: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                check_stop()
                yield chunk

        assert self._spec.python
        root, context = Path(self._work, task_spec.ENVIRONMENT), self._context
        search_path = context.environment.get("PATH", os.defpath)
        python_environment.fetch(
            self._spec.python, self._store, root, context.project_root, search_path, meter
        )
        return root

    def _attempt(self, part: Part) -> TaskOutcome:
        given, store, rank = self._spec, self._store, self._rank
        part.traceparent = given.traceparent
        unread = inputs.Unread({output.path for output in part.outputs}, part.task.volumes)
        attempt = AttemptRunner(
            part=part,
            listener=self._console,
            stop=rank.stop if rank else self._stop,
            unread=unread,
            use_cache=given.use_cache,
            rank=rank,
        )
        python = given.python.manifest if given.python else None
        shipped = map(manifest_path, filter(None, (given.folder.snapshot, given.folder.inputs, python)))
        workspace = attempt.workspace(self._context)
        store.claim([logs_path(part.run), *self._store_paths, *shipped], workspace.scanner.meter)
        source_inputs: Tree = {}
        for location in part.inputs if given.folder.inputs else ():
            if not location.url:
                source_inputs |= inputs.in_store(
                    store, location, {"": Artifact(given.folder.inputs or "", 0)}
                )
        snapshot = store.tree_of(Artifact(given.folder.snapshot, 0)) if given.folder.snapshot else {}
        context = sandbox.lay_out(attempt, self._context, self._context.project_root, snapshot, source_inputs)
        os.chdir(context.root)
        mounts = {path: f"{self._base}/{task_spec.VOLUMES}/{n}" for n, path in enumerate(part.task.volumes)}
        sandbox.link_volumes(context.root, mounts)
        if given.launch > 1 and not rank and (saved := store.get(self._checkpoint, Artifact)):
            try:
                workspace.reuse(TaskOutcome(state="running", outputs={"checkpoints": saved}))
            except Damaged as error:
                disk.remove(self._context.checkpoints)
                self._console.notice(f"warning: it starts afresh: {error}")
            context.old_checkpoints = checkpoint_migration.without_metadata(context.checkpoints)
        if given.store:
            self._load_last_key()
        return attempt.run(context, context)

    def _load_last_key(self) -> None:
        name, last = self._spec.record.name, self._store.get(self._last_key, dict[str, str]) or {}
        match last.pop(_CHECKPOINT, "").split(" "):
            case [run, checkpoint, path] if self._store.backend.stat(join(self._store.top, path)):
                self._context.keys.set(ledger_name(name), [run, checkpoint])
        self._context.keys.set(name, last or None)

    def _unpack(self, blobs: str) -> None:
        import zipfile

        try:
            with zipfile.ZipFile(io.BytesIO(base64.b64decode(blobs))) as archive:
                contents = {digest: archive.read(digest) for digest in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OSError):
            raise UserError("spec.folder.blobs is damaged. Leave it to `trimtab run --cluster`") from None
        for digest, content in contents.items():
            is_manifest = digest in (self._spec.folder.snapshot, self._spec.folder.inputs)
            name = (self._store.manifest_name if is_manifest else self._store.blob_name)(digest)
            disk.write_whole(name, [content])

    def _part(self) -> Part:
        given, groups = self._spec, {}
        for need in given.needs:
            group = groups[need.task] = Group(Task(name=need.task, matrix={"": ()} if need.is_matrix else {}))
            group.records = {record.name: record for record in self._store.all_whole(need.records)}
        own = Group(given.task)
        own.approved = True
        try:
            return Scope(given.record.matrix, given.values, groups).part(own, given.record)
        except LookupError as missing:
            raise task_spec.DamagedSpecError(f"it lacks a value that its task mentions: {missing}") from None

    def _upload_at_end(self, outcome: TaskOutcome) -> None:
        uploads = self._console.uploads
        if self._rank:
            if self._rank.number or outcome.state not in DONE:
                self._rank.put_last_part(self._context.checkpoints, not (uploads and uploads.was_cut_short))
        elif outcome.state in DONE and self._has_checkpoint:
            self._store.backend.delete(self._checkpoint)
        elif outcome.state not in DONE and uploads and uploads.was_cut_short:
            self._console.notice(
                "it ended in the middle of a save, so its last whole checkpoint is the one kept"
            )
        elif outcome.state not in DONE and disk.has_content(folder := self._context.checkpoints):
            self._save_checkpoint(Scanner(folder, Ledger()).scan(""), folder, time.time())
        self._save_log()
        if self._console.metrics:
            self._console.metrics.finish()
        if outcome.key:
            self._save_last_key({})

    def _save_checkpoint(self, tree: Tree, folder: str, seen: float) -> None:
        if self._rank and self._rank.parts:
            self._rank.parts.put_files(tree, folder, seen)
            return
        self._has_checkpoint = True
        self._store.put(self._checkpoint, self._store.save(folder, "", tree, unmetered))
        if pointer := self._context.keys.items.get(ledger_name(self._spec.record.name)):
            self._save_last_key({_CHECKPOINT: " ".join([*pointer, self._store_paths[0]])})

    def _save_last_key(self, more: dict[str, str]) -> None:
        with contextlib.suppress(UnicodeError):
            self._store.put(self._last_key, self._context.keys.items.get(self._spec.record.name, {}) | more)

    def _save_metrics(self, path: str) -> None:
        name = self._store.log_name(self._spec.values[values.RUN], os.path.relpath(path, self._work))
        data = b"".join(disk.read_chunks(path))
        self._store.backend.write(name, len(data), [data])

    def _save_log(self) -> None:
        if (log := self._console.log) and log.exists() and (size := log.stat().st_size) > self._log_size:
            self._store.backend.write(self._log, size, disk.read_chunks(str(log), size))
            self._log_size = size
