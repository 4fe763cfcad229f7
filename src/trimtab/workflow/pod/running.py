"""Reads the order, lays out a fresh folder, runs the attempt, and reports it in the termination message."""

import base64
import contextlib
import io
import os
import signal
import sys
import zlib
from pathlib import Path

from trimtab.errors import UserError
from trimtab.workflow.group import Group
from trimtab.workflow.part import Part
from trimtab.workflow.pod import credentials, environment, message, order
from trimtab.workflow.records import DONE, Artifact, Outcome
from trimtab.workflow.runner import commands, fresh, inputs
from trimtab.workflow.runner.attempt import FAILURES, Attempt, failure
from trimtab.workflow.runner.site import Site, Stop
from trimtab.workflow.runner.sources import Sources
from trimtab.workflow.scope import Scope
from trimtab.workflow.spec import values
from trimtab.workflow.spec.model import Task
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store import claims, disk
from trimtab.workflow.store.backend import unmetered
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import Store, file_stem, logs_path, manifest_path
from trimtab.workflow.store.tree import Damaged, Tree, join
from trimtab.workflow.store.urls import Urls


class Console:
    """The container's log is the task's output. A copy is kept for the store."""

    def __init__(self, log: Path | None) -> None:
        self.log = log

    def output(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        if self.log:
            with contextlib.suppress(OSError), self.log.open("ab") as file:
                file.write(data)

    def notice(self, text: str) -> None:
        self.output(os.fsencode(f"trimtab: {text}\n"))

    def launching(self, miss: str | None) -> None:
        """The outcome carries the reason."""

    def spawned(self, process: int, command: str) -> None:
        """The container's end takes every process with it."""

    def transferred(self, label: str, done: int, total: int) -> None:
        """A log has no place for progress bars."""


def run(base: str, message_file: str) -> int:
    stop = Stop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(stop, "asked", True))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        outcome, report = _Pod(base, stop).run()
    except (UserError, BadValue, OSError) as error:
        outcome = Outcome(state="failed", reason=str(error))
        report = message.encode(outcome, message.SURE_ROOM, (), None)
    Path(message_file).write_bytes(report)
    return 0 if outcome.state in DONE else outcome.exit_code or (143 if outcome.state == "cancelled" else 1)


class _Pod:
    def __init__(self, base: str, stop: Stop) -> None:
        self._base, self._stop, self._work = base, stop, f"{base}/{order.WORK}"
        self._order = given = order.read(Path(base, order.PART))
        inherited = environment.for_task(base)
        credentials.load(base)
        commands.SPARE_BASH.append(f"{base}/{order.RUNTIME}/bin/bash")
        self._store = Store.at(given.store or f"file://{self._work}/store")
        self._console = Console(Path(self._work, "log") if given.store else None)
        os.makedirs(f"{self._work}/scratch", exist_ok=True)
        self._site = Site(
            root=self._work,
            store=self._store,
            sources=Sources(self._work),
            urls=Urls(Ledger()),
            digests=Ledger(),
            keys=Ledger(),
            scratch=f"{self._work}/scratch",
            replaced=f"{self._work}/replaced",
            checkpoints=f"{self._work}/checkpoints",
            platform=given.image,
            secrets={name: inherited.pop(name, "") for name in given.task.secrets},
            environment=inherited,
        )
        stem = file_stem(given.record.name)
        self._traces = (
            f"checkpoints/{given.uid}/{stem}.json",
            f"keys/{file_stem(given.workflow)}/{stem}.json",
        )
        self._checkpoint, self._last_key = (join(self._store.top, path) for path in self._traces)
        self._log = self._store.log_name(given.values[values.RUN], f"{stem}.{given.launch}.log")

    def run(self) -> tuple[Outcome, bytes]:
        given = self._order
        try:
            outcome = self._attempt()
            store = self._store if given.store else None
            report = message.encode(outcome, given.message_bytes, given.task.steering, store)
        except FAILURES as error:
            outcome = failure(error, self._site)
            report = message.encode(outcome, given.message_bytes, (), None)
        if given.store:
            try:
                self._leave_traces(outcome)
            except (UserError, OSError) as error:
                self._console.notice(f"warning: its checkpoint or log is not in the store: {error}")
        return outcome, report

    def _attempt(self) -> Outcome:
        given, store = self._order, self._store
        store.check(create=True)
        if given.store:
            store.claim_for(given.home or claims.SOME_CLUSTER, given.values[values.RUN], self._console.notice)
        if given.folder.blobs:
            self._unpack(given.folder.blobs)
        part = self._part()
        unread = inputs.Unread({*(output.path for output in part.outputs), *part.task.volumes})
        attempt = Attempt(
            part=part, listener=self._console, stop=self._stop, unread=unread, use_cache=given.use_cache
        )
        shipped = map(manifest_path, filter(None, (given.folder.snapshot, given.folder.inputs)))
        store.claim(
            [logs_path(part.run), *self._traces, *shipped], attempt.workspace(self._site).scanner.meter
        )
        brought: Tree = {}
        for location in part.inputs if given.folder.inputs else ():
            if not location.url:
                brought |= inputs.in_store(store, location, {"": Artifact(given.folder.inputs or "", 0)})
        snapshot = store.tree_of(Artifact(given.folder.snapshot, 0)) if given.folder.snapshot else {}
        site = fresh.lay_out(attempt, self._site, f"{self._work}/folder", snapshot, brought)
        os.chdir(site.root)
        mounts = {path: f"{self._base}/{order.VOLUMES}/{n}" for n, path in enumerate(part.task.volumes)}
        fresh.link_volumes(site.root, mounts)
        if given.launch > 1 and (saved := store.get(self._checkpoint, Artifact)):
            try:
                attempt.workspace(self._site).reuse(Outcome(state="running", outputs={"checkpoints": saved}))
            except Damaged as error:
                disk.remove(self._site.checkpoints)
                self._console.notice(f"warning: it starts afresh: {error}")
        if part.task.inputs is not None:
            site.keys.set(part.name, store.get(self._last_key, dict[str, str]))
        return attempt.run(site, site)

    def _unpack(self, blobs: str) -> None:
        import zipfile

        try:
            with zipfile.ZipFile(io.BytesIO(base64.b64decode(blobs))) as archive:
                contents = {digest: archive.read(digest) for digest in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OSError):
            raise UserError("spec.folder.blobs is damaged. Leave it to `trimtab run --cluster`") from None
        for digest, content in contents.items():
            is_manifest = digest in (self._order.folder.snapshot, self._order.folder.inputs)
            name = (self._store.manifest_name if is_manifest else self._store.blob_name)(digest)
            disk.write_whole(name, [content])

    def _part(self) -> Part:
        given, groups = self._order, {}
        for need in given.needs:
            group = groups[need.task] = Group(Task(name=need.task, matrix={"": ()} if need.is_matrix else {}))
            group.records = {record.name: record for record in self._store.all_whole(need.records)}
        own = Group(given.task)
        own.approved = True
        try:
            return Scope(given.record.matrix, given.values, groups).part(own, given.record)
        except LookupError as missing:
            raise order.Damaged(f"it lacks a value that its task mentions: {missing}") from None

    def _leave_traces(self, outcome: Outcome) -> None:
        store = self._store
        if outcome.state in DONE and self._order.launch > 1:
            store.backend.delete(self._checkpoint)
        elif outcome.state not in DONE and len(tree := Scanner(self._work, Ledger()).scan("checkpoints")) > 2:
            store.put(self._checkpoint, store.save(self._work, "checkpoints", tree, unmetered))
        if (log := self._console.log) and log.exists():
            store.backend.write(self._log, log.stat().st_size, disk.read_chunks(str(log)))
        if outcome.key:
            with contextlib.suppress(UnicodeError):
                store.put(self._last_key, self._site.keys.items[self._order.record.name])
