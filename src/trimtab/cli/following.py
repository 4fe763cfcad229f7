"""Follows a run on a cluster: its tasks' states, their pods' logs, and what Ctrl-C should mean."""

import asyncio
import contextlib
import os
import signal
import time
from typing import Any

import click

from trimtab import Client
from trimtab.cli.views.lines import Lines
from trimtab.cli.views.plain import PlainView
from trimtab.kube.errors import UnreachableError
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.history import ClusterRun
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.records import Record

_POLL = 0.5
_PATIENCE = 15.0
# How long a pod that has ended may take to hand over the rest of its log.
_LOG_WAIT = 10.0


class Follower:
    def __init__(self, client: Client, run: Workflow, view: PlainView, *, quiet: bool = False) -> None:
        """If `quiet`, only tasks' output is shown, and Ctrl-C just ends it."""
        self._view, self._quiet = view, quiet
        self._changes: list[Record] = []
        self.cluster_run = ClusterRun(client, run, self._changes.extend)
        self.last_lines: dict[str, bytes] = {}
        self.only: str | None = None
        self._streams: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._interrupted = False

    async def follow(self) -> bool:
        """Says whether the run ended, and was not left to go on."""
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
                return True
            if run.run.status is None and time.monotonic() - began > _PATIENCE:
                self._view.notice("No operator has taken this run yet. Is one running for this namespace?")
            await asyncio.sleep(_POLL)
        return False

    async def _look(self) -> None:
        run = self.cluster_run
        await run.refresh()
        await run.catch_up()
        for pod in await run.pods():
            instance = pod["metadata"]["annotations"][names.INSTANCE]
            if pod["metadata"]["uid"] not in self._streams and self.only in (
                None,
                instance,
                instance.partition("[")[0],
            ):
                self._streams[pod["metadata"]["uid"]] = (
                    instance,
                    asyncio.create_task(self._stream(instance, pod)),
                )
        changes, self._changes[:] = self._changes[:], []
        await self._finish_streams(
            {record.name for record in changes if record.state != "running"} - run.replay.launches.keys()
        )
        if self._quiet:
            return
        for record in changes:
            # The view takes an instance that has lines for one that ran.
            if record.state == "succeeded" and not (
                run.run.spec.resumes and record.name not in self.last_lines
            ):
                self._view.lines.setdefault(record.name, Lines(""))
        self._view.changed(changes)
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

    async def _stream(self, instance: str, pod: dict[str, Any]) -> None:
        if not self._quiet:
            self._view.say(f"{instance}: running on {pod['spec'].get('nodeName')}")
        lines = Lines(f"{instance} | ")
        with contextlib.suppress(UnreachableError):
            async for line in self.cluster_run.pod_log(pod, follow=True):
                self.last_lines[instance] = (self.last_lines.get(instance, b"") + line)[-4000:]
                self._view.write(self._view.output_descriptor, line if self._view.raw else lines.feed(line))

    async def _finish_streams(self, instances: set[str] | None) -> None:
        """So that a task's last lines come before the news of its end."""
        if going := [task for name, task in self._streams.values() if instances is None or name in instances]:
            await asyncio.wait(going, timeout=_LOG_WAIT)

    async def _detach(self) -> bool:
        self._interrupted = False
        if self.cluster_run.run.spec.cancel or not (os.isatty(0) and os.isatty(2)):
            return True
        self._view.close()
        click.echo("\nDetach and leave it running, or cancel it? [D/c] ", nl=False, err=True)
        with contextlib.suppress(KeyboardInterrupt, EOFError):
            if click.getchar().lower() == "c":
                click.echo("\nCancelling. Press Ctrl-C again to stop waiting.", err=True)
                await self.cluster_run.change(cancel=True)
                return False
        click.echo(err=True)
        return True
