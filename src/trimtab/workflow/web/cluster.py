"""The runs of one namespace on a cluster."""

import asyncio
import contextlib
import functools
import re
from collections import OrderedDict
from collections.abc import AsyncIterator
from typing import Any

from msgspec import structs
from pydantic import ValidationError

from trimtab import Client
from trimtab.errors import UserError
from trimtab.kube.errors import UnknownKindError
from trimtab.kube.kinds import Endpoint
from trimtab.kube.watch import Watch
from trimtab.operator.api.resource import from_object
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.client import resume as resuming
from trimtab.workflow.cluster.client import runs
from trimtab.workflow.cluster.client.runs import ClusterRun
from trimtab.workflow.cluster.controller import pod_status
from trimtab.workflow.cluster.journal import Entry
from trimtab.workflow.cluster.resource import KIND, Workflow
from trimtab.workflow.core.records import Record, Shape
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.spec.diagnostics import quote
from trimtab.workflow.store.store import Store, file_stem
from trimtab.workflow.web import table
from trimtab.workflow.web.attempt_times import Chronicle
from trimtab.workflow.web.logs import Log
from trimtab.workflow.web.pod_logs import PodLogs
from trimtab.workflow.web.source import REMEMBERED, Run
from trimtab.workflow.web.table import Row

Object = dict[str, Any]


class _Rows:
    """A row for each Workflow, kept current by a watch."""

    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.problem: UserError | None = None
        self.heard = asyncio.Event()
        self._filling = self.rows

    def listing(self, endpoint: Endpoint) -> None:
        self._filling = {}

    def listed(self, version: str) -> None:
        self.rows, self.problem = self._filling, None
        self.heard.set()

    def changed(self, obj: Object) -> None:
        with contextlib.suppress(UserError, ValidationError):
            run = from_object(Workflow, obj)
            self._filling[run.name] = table.of_run(runs.summary(run))

    def deleted(self, obj: Object) -> None:
        self._filling.pop(obj["metadata"]["name"], None)

    def absent(self, error: UnknownKindError) -> None:
        self.health(error)

    def health(self, problem: UserError | None) -> None:
        self.problem = problem
        self.heard.set()


class _Followed:
    """Replays each entry of a run's journal once."""

    def __init__(self, client: Client, run: Workflow) -> None:
        changes: list[Record] = []
        self.cluster_run = ClusterRun(client, run, changes.extend)
        shapes = {name: Shape.of(task) for name, task in self.cluster_run.replay.workflow.tasks.items()}
        self._chronicle = Chronicle(shapes, runs.summary(run).started, in_pods=True)
        self._changes = changes
        self._whole: dict[str, Record] = {}
        self._looking = asyncio.Lock()
        self._complete = False
        self._listings: dict[str, dict[str, dict[int, str]]] = {}

    async def look(self, run: Workflow) -> Run:
        async with self._looking:
            cluster_run = self.cluster_run
            if not self._complete:
                cluster_run.run = run
                await cluster_run.catch_up(self._before)
                self._take_changes()
                for pod in () if cluster_run.ended else await cluster_run.pods():
                    self._place(pod)
                self._complete = cluster_run.ended
            records, notice = await self._made_whole(cluster_run.records())
            board = Board()
            board.update(records if cluster_run.ended else map(self._as_its_pod_says, records))
        status = run.status
        if status is None:
            notice = "No operator has taken this run yet."
        elif status.phase == "Failed" and not board.counts["failed"]:
            notice = status.message
        errors = (condition.message for condition in run.conditions if condition.reason == "ReconcileError")
        return Run(
            summary=runs.summary(cluster_run.run),
            board=board,
            shapes=self._chronicle.shapes,
            chronicle=self._chronicle,
            store=functools.partial(_store, run),
            notice=next(errors, notice),
        )

    def stored_log(self, record: Record, number: int) -> Log | None:
        if not self.cluster_run.run.spec.store:
            return None
        store, stem = _store(self.cluster_run.run), file_stem(record.name)
        owner = (None if number else record.cached_from) or self.cluster_run.replay.origin.run

        def known() -> str | None:
            logs = self._listings.get(owner, {}).get(stem, {})
            return logs.get(number or max(logs, default=0))

        if not known():
            self._listings[owner] = store.logs_of(owner)
        return Log(store.backend, name) if (name := known()) else None

    def _before(self, entry: Entry) -> None:
        self._take_changes()
        self._chronicle.now = entry.at
        if entry.instance:
            self._chronicle.place(entry.instance, entry.started, entry.node)
            if entry.outcome is None:
                self._chronicle.disrupt(entry.instance, entry.disrupted or "")

    def _take_changes(self) -> None:
        self._chronicle.observe(self._changes)
        self._changes.clear()

    def _place(self, pod: Object) -> None:
        instance, launch = _launch_of(pod)
        if (attempt := self._chronicle.current(instance)) and attempt.log == launch:
            began = next((state.get("startedAt") for state in pod_status.main_state(pod).values()), None)
            self._chronicle.place(instance, began and pod_status.seconds(began), pod["spec"].get("nodeName"))

    def _as_its_pod_says(self, record: Record) -> Record:
        """The status lags, and in a large run lists only some."""
        if (attempt := self._chronicle.current(record.name)) is None:
            return record
        if attempt.started:
            return structs.replace(record, state="running", started=attempt.started, reason=None)
        return structs.replace(record, state="pending")

    async def _made_whole(self, records: list[Record]) -> tuple[list[Record], str | None]:
        """With the results and outputs that went through the store, or else with why they are missing."""
        if new := [record for record in records if record.spilled and record.spilled not in self._whole]:
            try:
                whole = await asyncio.to_thread(lambda: _store(self.cluster_run.run).all_whole(new))
            except UserError as error:
                return records, f"Some results and outputs are missing: {error}"
            self._whole |= {record.spilled or "": made for record, made in zip(new, whole, strict=True)}
        return [
            structs.replace(record, results=made.results, outputs=made.outputs)
            if (made := self._whole.get(record.spilled or ""))
            else record
            for record in records
        ], None


def _store(run: Workflow) -> Store:
    if not run.spec.store:
        raise UserError(f"{run.name} has no store.")
    return Store.at(run.spec.store)


def _launch_of(pod: Object) -> tuple[str, int]:
    notes = pod["metadata"]["annotations"]
    return notes[names.INSTANCE], int(notes[names.LAUNCH])


class ClusterRuns:
    on_cluster = True

    def __init__(self, client: Client, rows: _Rows, pod_logs: PodLogs) -> None:
        self._client, self._rows, self._pod_logs = client, rows, pod_logs
        self.place = client.namespace
        self._followed: OrderedDict[str, _Followed] = OrderedDict()

    async def rows(self) -> list[Row]:
        await self._rows.heard.wait()
        if self._rows.problem:
            raise UserError(str(self._rows.problem))
        # Times are whole seconds, so of a tie the one heard of last comes first.
        return sorted(self._rows.rows.values(), key=lambda row: row.started or 0)[::-1]

    async def _find(self, name: str) -> Workflow:
        valid = re.fullmatch("[a-z0-9][a-z0-9.-]{0,252}", name)
        if valid and (found := await self._client.get(KIND, name)):
            return from_object(Workflow, found)
        raise UserError(f"there is no run {quote(name)} in the namespace {self.place}.")

    def _follow(self, run: Workflow) -> _Followed:
        followed = self._followed[run.uid] = self._followed.get(run.uid) or _Followed(self._client, run)
        self._followed.move_to_end(run.uid)
        if len(self._followed) > REMEMBERED:
            self._followed.popitem(last=False)
        return followed

    async def run(self, name: str) -> Run:
        run = await self._find(name)
        try:
            followed = self._follow(run)
        except UserError as error:
            # Its file has a mistake, so it has no tasks.
            summary, store = runs.summary(run), functools.partial(_store, run)
            empty = Chronicle({}, summary.started, in_pods=True)
            return Run(
                summary=summary, board=Board(), shapes={}, chronicle=empty, store=store, notice=str(error)
            )
        return await followed.look(run)

    async def log(self, run: Run, record: Record, number: int) -> Log | None:
        followed = self._follow(await self._find(run.summary.run))
        going = run.live and (attempt := run.chronicle.current(record.name)) and attempt.log == number
        if not going and (stored := await asyncio.to_thread(followed.stored_log, record, number)):
            return stored
        for pod in await followed.cluster_run.pods():
            if _launch_of(pod) == (record.name, number):
                return await self._pod_logs.of(pod)
        return None

    async def _caught_up(self, name: str) -> ClusterRun:
        run = await self._find(name)
        await (followed := self._follow(run)).look(run)
        return followed.cluster_run

    async def cancel(self, name: str) -> None:
        await (await self._caught_up(name)).change(cancel=True)

    async def approve(self, name: str, task: str) -> None:
        run = await self._find(name)
        looked = await (followed := self._follow(run)).look(run)
        await followed.cluster_run.approve(looked.board.waiting_task(task))

    async def resume(self, name: str) -> str:
        created = await self._client.create(resuming.manifest(await self._caught_up(name)))
        return str(created["metadata"]["name"])


@contextlib.asynccontextmanager
async def connect(namespace: str | None, context: str | None) -> AsyncIterator[ClusterRuns]:
    async with Client(context=context) as client:
        client.namespace = namespace or client.namespace
        await runs.require_operator(client)
        rows = _Rows()
        watching = asyncio.create_task(Watch(client, KIND, rows, client.namespace).run())
        try:
            with PodLogs(client) as pod_logs:
                yield ClusterRuns(client, rows, pod_logs)
        finally:
            watching.cancel()
