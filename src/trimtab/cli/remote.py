"""What the workflow commands do with `--cluster`."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import click

from trimtab import Client
from trimtab.cli.following import Follower
from trimtab.cli.options import Target
from trimtab.cli.views import report
from trimtab.cli.views.lines import Lines
from trimtab.cli.views.plain import STDERR, STDOUT, PlainView
from trimtab.errors import UserError
from trimtab.operator.printing import to_yaml
from trimtab.operator.resource import from_object
from trimtab.workflow import naming
from trimtab.workflow.board import Board
from trimtab.workflow.cluster import history, shipping
from trimtab.workflow.cluster.history import ClusterRun
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.cluster.shipping import Resumed
from trimtab.workflow.local.history import Summary
from trimtab.workflow.local.request import Options, Request
from trimtab.workflow.spec import loading

T = TypeVar("T")


@contextlib.asynccontextmanager
async def _connect(target: Target) -> AsyncIterator[Client]:
    async with Client(context=target.context) as client:
        client.namespace = target.namespace or client.namespace
        await history.require_operator(client)
        yield client


def with_client(target: Target, action: Callable[[Client], Awaitable[T]]) -> T:
    async def work() -> T:
        async with _connect(target) as client:
            return await action(client)

    return asyncio.run(work())


def _with_run(
    target: Target,
    name: str | None,
    task: str | None,
    action: Callable[[Client, ClusterRun, str | None], Awaitable[T]],
) -> T:
    async def work() -> T:
        async with _connect(target) as client:
            try:
                run, named = await history.find(client, name), task
            except UserError:
                # A lone word that names no run may name a task of the latest one.
                run, named = await history.find(client, None), name
                if (
                    task
                    or (name or "").partition("[")[0] not in ClusterRun(client, run).replay.workflow.tasks
                ):
                    raise
            found = ClusterRun(client, run)
            await found.catch_up()
            return await action(client, found, named)

    return asyncio.run(work())


def prepare_resume(asked: Options, target: Target) -> Resumed | None:
    """Finds the run to go on with, and fills in what it was asked. None if there is none."""

    async def work() -> Resumed | None:
        async with _connect(target) as client:
            name = asked.resume
            if not name:
                file = loading.locate(asked.file or Path())
                stem = naming.slug(loading.load(file, to_run=False, check_folder=False).name)
                name = next(
                    (r.name for r in await history.runs(client) if r.name.rpartition("-")[0] == stem), None
                )
            if not name:
                return None
            found = ClusterRun(client, await history.find(client, name))
            if not found.ended:
                raise UserError(f"{name} is still running. Cancel it first, or wait.")
            await found.catch_up()
            spec = found.run.spec
            asked.params, asked.only = spec.params | asked.params, asked.only or tuple(spec.only)
            asked.store = asked.store or (spec.store and spec.store.removesuffix(f"/{client.namespace}"))
            return Resumed(found.replay.origin, {record.name: record for record in found.board().records()})

    return asyncio.run(work())


def print_manifest(request: Request, target: Target, resumed: Resumed | None) -> None:
    namespace = target.namespace
    with contextlib.suppress(UserError):
        namespace = namespace or Client(context=target.context).namespace
    click.echo(to_yaml([shipping.manifest(request, namespace or "default", resumed)]), nl=False)


def run(
    request: Request,
    target: Target,
    resumed: Resumed | None,
    detach: bool,
    as_json: bool,
    show: type[PlainView],
) -> tuple[Summary, Board, dict[str, bytes]]:
    """How it ended, or stands if it was left running; and each instance's last output."""

    async def work() -> tuple[Summary, Board, dict[str, bytes]]:
        async with _connect(target) as client:
            created = from_object(Workflow, await shipping.submit(client, request, resumed))
            view = show(
                STDERR if as_json else STDOUT,
                raw=request.workflow.roiergasias,
                debug=False,
                folder_flag=f"{target.flags} ",
            )
            follower = Follower(client, created, view)
            with contextlib.closing(view):
                if not detach:
                    await follower.follow()
            return (
                history.summary(follower.cluster_run.run),
                follower.cluster_run.board(),
                follower.last_lines,
            )

    return asyncio.run(work())


def summaries(target: Target) -> list[Summary]:
    return [history.summary(run) for run in with_client(target, history.runs)]


def read(target: Target, name: str | None, task: str | None = None) -> tuple[Summary, Board, str | None]:
    async def action(_: Client, found: ClusterRun, task: str | None) -> tuple[Summary, Board, str | None]:
        return history.summary(found.run), found.board(), task

    return _with_run(target, name, task, action)


def logs(target: Target, name: str | None, task: str | None, follow: bool) -> None:
    async def action(client: Client, found: ClusterRun, task: str | None) -> None:
        records = found.replay.board.named(task)
        if follow and not found.ended:
            follower = Follower(
                client, found.run, PlainView(STDOUT, raw=False, debug=False, folder_flag=""), quiet=True
            )
            follower.only = task
            await follower.follow()
            return
        lines: dict[str, Lines] = {}
        async for record, chunk in found.logs(records):
            sys.stdout.buffer.write(
                chunk if record.name == task else report.prefixed(lines, record.name, chunk)
            )

    _with_run(target, name, task, action)


def cancel(target: Target, name: str | None) -> str:
    async def action(_: Client, found: ClusterRun, task: str | None) -> str:
        if task:
            raise UserError(f'"{task}" is a task, and only a whole run can be cancelled.')
        await found.change(cancel=True)
        return found.run.name

    return _with_run(target, name, None, action)


def approve(target: Target, name: str | None, task: str | None) -> tuple[str, str]:
    async def action(_: Client, found: ClusterRun, task: str | None) -> tuple[str, str]:
        chosen = found.board().waiting_task(task)
        await found.approve(chosen)
        return found.run.name, chosen

    return _with_run(target, name, task, action)
