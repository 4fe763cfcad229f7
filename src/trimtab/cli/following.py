"""Follows a run on a cluster: its tasks' states, their pods' logs, and what Ctrl-C should mean."""

import asyncio
import contextlib
import os
import signal
import time
from typing import Any

import click

from trimtab import ApiError, Client
from trimtab.cli.views.lines import Lines
from trimtab.cli.views.plain import PlainView
from trimtab.errors import UserError
from trimtab.kube.errors import UnreachableError
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.client.runs import ClusterRun
from trimtab.workflow.cluster.journal import Entry
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.core.records import Record

_POLL = 0.5
_PATIENCE = 15.0
# How long a pod that has ended may take to hand over the rest of its log.
_LOG_WAIT = 10.0


def _instance(pod: dict[str, Any]) -> str:
    return str(pod["metadata"]["annotations"][names.INSTANCE])


class Follower:
    def __init__(self, client: Client, run: Workflow, view: PlainView, *, quiet: bool = False) -> None:
        """If `quiet`, only tasks' output is shown, and Ctrl-C just ends it."""
        self._view, self._quiet = view, quiet
        self._changes: list[Record] = []
        self.cluster_run = ClusterRun(client, run, self._changes.extend)
        self.last_lines: dict[str, bytes] = {}
        self.only: str | None = None
        self._streams: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._ran: set[str] = set()
        self._streamed: set[str] = set()
        self._interrupted = False

    async def follow(self) -> None:
        """Until the run ends, or is left to go on."""
        run, began = self.cluster_run, time.monotonic()
        if not self._quiet:
            self._view.began(run.run.name, run.replay.board)
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, setattr, self, "_interrupted", True)
        while not (self._interrupted and await self._detach()):
            try:
                await self._look()
            except UnreachableError as error:
                self._view.notice(f"{error} Trying again.")
            if run.ended and not self._changes:
                await self._finish_streams(None)
                return
            if run.run.status is None and time.monotonic() - began > _PATIENCE:
                self._view.notice("No operator has taken this run yet. Is one running for this namespace?")
            await asyncio.sleep(_POLL)

    async def _look(self) -> None:
        run = self.cluster_run
        await run.refresh()
        entries: list[Entry] = []
        await run.catch_up(entries.append)
        over = {entry.instance for entry in entries if entry.instance}
        self._ran |= over
        # A task's last lines come before the news of its end, and that before the next task's start.
        pods = await run.pods()
        self._start_streams([pod for pod in pods if _instance(pod) in over])
        changes, self._changes[:] = self._changes[:], []
        await self._finish_streams(
            {record.name for record in changes if record.state != "running"} - run.replay.launches.keys()
        )
        await self._show_stored([record for record in changes if self._was_missed(record)])
        if not self._quiet:
            for record in changes:
                # The view takes an instance that has lines for one that ran.
                if record.state == "succeeded" and record.name in self._ran:
                    self._view.lines.setdefault(record.name, Lines(""))
            self._view.changed(changes)
        self._start_streams(pods)
        if self._quiet:
            return
        for task in run.run.status.tasks if run.run.status else ():
            if task.state == "pending" and task.reason:
                self._view.notice(f"{task.name}: {task.reason}")
        for condition in run.run.conditions:
            if condition.reason == "ReconcileError":
                self._view.notice(condition.message)
        waiting = [
            task
            for task in run.replay.planner.waiting
            if task not in run.run.spec.approved + run.run.spec.declined
        ]
        if answer := self._view.tick(waiting):
            await (
                run.approve(answer[0])
                if answer[1]
                else run.change(declined=[*run.run.spec.declined, answer[0]])
            )

    def _is_wanted(self, instance: str) -> bool:
        return self.only in (None, instance, instance.partition("[")[0])

    def _start_streams(self, pods: list[dict[str, Any]]) -> None:
        for pod in pods:
            instance, uid = _instance(pod), pod["metadata"]["uid"]
            if uid not in self._streams and self._is_wanted(instance):
                if not self._quiet:
                    self._view.say(f"{instance}: running on {pod['spec'].get('nodeName')}")
                self._streams[uid] = (instance, asyncio.create_task(self._stream(instance, pod)))

    async def _stream(self, instance: str, pod: dict[str, Any]) -> None:
        lines = Lines(f"{instance} | ")
        try:
            async for line in self.cluster_run.pod_log(pod, follow=True):
                self._show(instance, lines, line)
            self._streamed.add(instance)
        except (ApiError, UnreachableError):
            # Load balancers drop a stream that is idle. With nothing shown, the store's copy stands in.
            if instance in self.last_lines:
                self._view.notice(f'{instance}: its live output broke off. "trimtab logs" has the rest.')

    def _show(self, instance: str, lines: Lines, data: bytes) -> None:
        self.last_lines[instance] = (self.last_lines.get(instance, b"") + data)[-4000:]
        shown = data if self._view.raw else lines.feed(data) if data else lines.flush()
        self._view.write(self._view.output_descriptor, shown)

    def _was_missed(self, record: Record) -> bool:
        """Its pod was gone before its log was read, or its node was out of reach."""
        return (
            record.state in ("succeeded", "failed")
            and record.name in self._ran
            and self._is_wanted(record.name)
            and record.name not in self._streamed
            and record.name not in self.last_lines
        )

    async def _show_stored(self, records: list[Record]) -> None:
        if not (records and self.cluster_run.run.spec.store):
            return
        lines = {record.name: Lines(f"{record.name} | ") for record in records}
        try:
            async for record, chunk in self.cluster_run.logs(records, only_last=True):
                self._show(record.name, lines[record.name], chunk)
        except (UserError, UnreachableError) as error:
            self._view.notice(f"Some output cannot be shown: {error}")

    async def _finish_streams(self, instances: set[str] | None) -> None:
        if going := [task for name, task in self._streams.values() if instances is None or name in instances]:
            await asyncio.wait(going, timeout=_LOG_WAIT)

    async def _detach(self) -> bool:
        self._interrupted = False
        if self.cluster_run.run.spec.cancel or not (os.isatty(0) and os.isatty(2)):
            return True
        self._view.close()
        click.echo("\nDetach and leave it running, or cancel it? [D/c] ", nl=False, err=True)
        with contextlib.suppress(KeyboardInterrupt, EOFError):
            if click.getchar().lower().startswith("c"):
                click.echo("\nCancelling. Press Ctrl-C again to stop waiting.", err=True)
                await self.cluster_run.change(cancel=True)
                return False
        click.echo(err=True)
        return True
