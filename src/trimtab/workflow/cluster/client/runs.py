"""Reads and steers a cluster's runs, for the command line and the page."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from msgspec import structs

from trimtab import ApiError, Client
from trimtab.errors import UserError
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.controller.manifests import MAIN
from trimtab.workflow.cluster.controller.pod_status import main_state
from trimtab.workflow.cluster.journal import Entry, Reader
from trimtab.workflow.cluster.names import CONFIG_MAP, POD
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.cluster.resource import ENDED, KIND, Workflow
from trimtab.workflow.core.records import UNFINISHED, Record, RunState
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.local.history import Summary
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.diagnostics import quote, suggest
from trimtab.workflow.store.store import Store, file_stem

_STATES: dict[str, RunState] = {"Succeeded": "succeeded", "Failed": "failed", "Cancelled": "cancelled"}


async def lacks(client: Client, kind: str) -> bool:
    """Whether the cluster has no such kind. It takes no permission to learn that."""
    try:
        await client.get(kind, "any")
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return error.reason == "UnknownKind"
    return False


async def require_operator(client: Client) -> None:
    if await lacks(client, KIND):
        raise UserError("This cluster has no workflow operator. Run: trimtab install --image IMAGE")


async def runs(client: Client) -> list[Workflow]:
    """Newest first."""
    found = await client.list(KIND, client.namespace)
    # Creation times are whole seconds.
    found.sort(
        key=lambda run: (run["metadata"]["creationTimestamp"], int(run["metadata"]["resourceVersion"]))
    )
    return [Workflow.from_object(run) for run in reversed(found)]


async def find(client: Client, name: str) -> Workflow:
    if name and "/" not in name and (found := await client.get(KIND, name)):
        return Workflow.from_object(found)
    fix = suggest(name, [run.name for run in await runs(client)], 'See "trimtab runs --cluster".')
    raise UserError(f"there is no run {quote(name)} in the namespace {client.namespace}.{fix}")


def summary(run: Workflow) -> Summary:
    status, started = run.status, run.created.timestamp() if run.created else 0.0
    return Summary(
        run=run.name,
        workflow=run.name.rpartition("-")[0] or run.name,
        file="",
        started=started,
        state=_STATES.get(status.phase, "running") if status else "running",
        seconds=status.finished_at.timestamp() - started if status and status.finished_at else None,
        given=run.spec.params,
        params=_default_params(run.spec.workflow) | run.spec.params,
        store=run.spec.store,
        counts=status.counts if status else {},
        results=status.results if status else {},
    )


@functools.lru_cache(maxsize=64)
def _default_params(text: str) -> dict[str, str]:
    try:
        return loading.parse(text.removeprefix("\ufeff"), Path("spec.workflow"), to_run=False).params
    except UserError:
        return {}


class ClusterRun:
    """Replays the run's journal, as the operator does."""

    def __init__(
        self, client: Client, run: Workflow, on_change: Callable[[list[Record]], None] | None = None
    ) -> None:
        self._client, self.run, self._journal = client, run, Reader()
        self.replay = Replay(run, on_change)

    @property
    def ended(self) -> bool:
        return self.run.status is not None and self.run.status.phase in ENDED

    async def refresh(self) -> None:
        found = await self._client.get(KIND, self.run.name)
        if found is None or found["metadata"]["uid"] != self.run.uid:
            raise UserError(f"{self.run.name} was deleted.")
        self.run = Workflow.from_object(found)

    async def catch_up(self, on_entry: Callable[[Entry], None] | None = None) -> None:
        """`on_entry` hears of each entry before it takes effect."""
        while True:
            page = await self._client.get(CONFIG_MAP, names.journal(self.run.name, self._journal.page))
            # A deleted run of the same name may have left one.
            if page and page["metadata"].get("labels", {}).get(names.RUN) != self.run.uid:
                return
            for entry in self._journal.read(page):
                if on_entry:
                    on_entry(entry)
                self.replay.apply(entry)
            if not self._journal.page_is_full:
                return
            self._journal.turn()

    def board(self) -> Board:
        board, records = Board(), self.records()
        if self.run.spec.store and any(record.spilled for record in records):
            records = Store.at(self.run.spec.store).all_whole(records)
        board.update(records)
        return board

    def records(self) -> list[Record]:
        """With what only the status knows: which parts have not started, and why."""
        status = self.run.status
        listed = {task.name: task for task in status.tasks} if status else {}
        records = []
        for record in self.replay.board.records():
            if self.ended and record.state in UNFINISHED:
                record = structs.replace(record, state="cancelled", reason=status and status.message)
            elif record.state == "running" and status is None:
                record = structs.replace(record, state="pending", reason="no operator has taken this run yet")
            elif (
                record.state == "running" and record.name in listed and listed[record.name].state == "pending"
            ):
                record = structs.replace(record, state="pending", reason=listed[record.name].reason)
            records.append(record)
        return records

    async def change(self, **spec: object) -> None:
        if self.ended:
            raise UserError(f"{self.run.name} is not running: it ended as {summary(self.run).state}.")
        await self._client.patch(KIND, self.run.name, {"spec": spec})

    async def approve(self, task: str) -> None:
        # A merge patch would replace the list, and could undo somebody else's approval.
        await self._client.patch(
            KIND, self.run.name, [{"op": "add", "path": "/spec/approved/-", "value": task}]
        )

    async def pods(self) -> list[dict[str, Any]]:
        """Those whose task has started, oldest first."""
        pods = await self._client.list(POD, self.run.namespace, labels=f"{names.RUN}={self.run.uid}")
        return sorted(filter(_has_started, pods), key=lambda pod: pod["metadata"]["creationTimestamp"])

    async def pod_log(self, pod: dict[str, Any], follow: bool) -> AsyncIterator[bytes]:
        """Raises ApiError if the pod is gone, or its node is out of reach."""
        async for line in self._client.logs(pod["metadata"]["name"], container=MAIN, follow=follow):
            yield f"{line}\n".encode()

    async def logs(
        self, records: list[Record], only_last: bool = False
    ) -> AsyncIterator[tuple[Record, bytes]]:
        """Each launch's log: from the store, or else from its pod."""
        store = Store.at(self.run.spec.store) if self.run.spec.store else None
        listings: dict[str, dict[str, dict[int, str]]] = {}
        pods: dict[str, dict[int, dict[str, Any]]] = {}
        for pod in await self.pods():
            notes = pod["metadata"]["annotations"]
            pods.setdefault(notes[names.INSTANCE], {})[int(notes[names.LAUNCH])] = pod
        for record in records:
            run = record.cached_from or self.replay.origin.run
            if run not in listings:
                listings[run] = store.logs_of(run) if store else {}
            stored, live = listings[run].get(file_stem(record.name), {}), pods.get(record.name, {})
            launches = sorted(stored)[-1:] if record.cached_from else sorted({*stored, *live})
            for launch in launches[-1:] if only_last else launches:
                # While a pod runs, the store has only the start of its log.
                from_pod = launch not in stored or (launch in live and "running" in main_state(live[launch]))
                shown = False
                if from_pod:
                    with contextlib.suppress(ApiError):
                        async for chunk in self.pod_log(live[launch], follow=False):
                            shown = True
                            yield record, chunk
                for chunk in (
                    store.backend.read(stored[launch]) if store and launch in stored and not shown else ()
                ):
                    yield record, chunk
                yield record, b""


def _has_started(pod: dict[str, Any]) -> bool:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return any(status["name"] == MAIN and "waiting" not in status.get("state", {}) for status in statuses)
