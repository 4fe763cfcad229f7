"""What the workflow commands do with `--cluster`."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import click

from trimtab import Client
from trimtab.cli.following import Follower
from trimtab.cli.options import Target
from trimtab.cli.views import report, text
from trimtab.cli.views.lines import Lines
from trimtab.cli.views.plain import STDERR, STDOUT, PlainView
from trimtab.errors import UserError
from trimtab.kube.printing import to_yaml
from trimtab.workflow.cluster.client import runs, submit
from trimtab.workflow.cluster.client.default_run import default_run, is_going, is_waiting
from trimtab.workflow.cluster.client.runs import ClusterRun
from trimtab.workflow.cluster.client.submit import Resumed
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.core import naming
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.local.history import Summary
from trimtab.workflow.local.request import Options, Request
from trimtab.workflow.spec import loading

T = TypeVar("T")


def with_client(target: Target, action: Callable[[Client], Awaitable[T]]) -> T:
    async def work() -> T:
        async with Client(context=target.context) as client:
            client.namespace = target.namespace or client.namespace
            await runs.require_operator(client)
            return await action(client)

    return asyncio.run(work())


class _NeverBegan(UserError):
    """The run's spec has a mistake, so it has no tasks."""

    def __init__(self, run: Workflow, mistake: UserError) -> None:
        super().__init__(f"{run.name} cannot start:\n{mistake}")
        self.run = run


async def _open(client: Client, run: Workflow) -> ClusterRun:
    try:
        found = ClusterRun(client, run)
    except UserError as mistake:
        raise _NeverBegan(run, mistake) from None
    await found.catch_up()
    return found


def _with_run(
    target: Target,
    folder: Path,
    name: str | None,
    task: str | None,
    action: Callable[[Client, ClusterRun, str | None], Awaitable[T]],
    fits: Callable[[Workflow], bool] | None = None,
) -> T:
    async def work(client: Client) -> T:
        if name is None:
            return await action(client, await _open(client, await default_run(client, folder, fits)), task)
        try:
            run = await runs.find(client, name)
        except UserError as unknown:
            # A lone word that names no run may name a task of the default one.
            try:
                tasks = ClusterRun(client, await default_run(client, folder, None)).replay.workflow.tasks
            except UserError:
                raise unknown from None
            if task or name.partition("[")[0] not in tasks:
                raise
            return await action(client, await _open(client, await default_run(client, folder, fits)), name)
        return await action(client, await _open(client, run), task)

    return with_client(target, work)


def prepare_resume(asked: Options, target: Target) -> Resumed | None:
    """Finds the run to go on with, and fills in what it was asked. None if there is none."""

    async def work(client: Client) -> Resumed | None:
        name, file = asked.resume, loading.locate(asked.file or Path())
        workflow = loading.load(file, to_run=False, check_folder=False)
        if not name:
            stem = naming.slug(workflow.name)
            name = next((r.name for r in await runs.runs(client) if r.name.rpartition("-")[0] == stem), None)
        if not name:
            return None
        found = await _open(client, await runs.find(client, name))
        if not found.ended:
            raise UserError(f"{name} is still running. Cancel it first, or wait.")
        if not found.replay.workflow.tasks.keys() & workflow.tasks.keys():
            raise UserError(f"{name} has none of the tasks of {file}. Name the file that it ran.")
        spec = found.run.spec
        asked.params, asked.only = spec.params | asked.params, asked.only or tuple(spec.only)
        asked.store = asked.store or (spec.store and spec.store.removesuffix(f"/{client.namespace}"))
        return Resumed(found.replay.origin, {record.name: record for record in found.board().records()})

    return with_client(target, work)


def namespace_of(target: Target) -> str:
    """For a manifest that is only printed, which needs no kubeconfig unless a context is named."""
    try:
        return target.namespace or Client(context=target.context).namespace
    except UserError:
        if target.context:
            raise
        return "default"


def print_manifest(request: Request, target: Target, resumed: Resumed | None, as_json: bool) -> None:
    manifest = submit.manifest(request, namespace_of(target), resumed)
    if as_json:
        report.print_json(manifest)
    else:
        click.echo(to_yaml([manifest], blocks=True), nl=False)


def run(
    request: Request,
    target: Target,
    resumed: Resumed | None,
    detach: bool,
    as_json: bool,
    show: type[PlainView],
) -> tuple[Summary, Board, dict[str, bytes]]:
    """How it ended, or stands if it was left running; and each instance's last output."""

    async def work(client: Client) -> tuple[Summary, Board, dict[str, bytes]]:
        created = Workflow.from_object(await submit.submit(client, request, resumed))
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
            runs.summary(follower.cluster_run.run),
            follower.cluster_run.board(),
            follower.last_lines,
        )

    return with_client(target, work)


def summaries(target: Target) -> list[Summary]:
    return [runs.summary(run) for run in with_client(target, runs.runs)]


def read(
    target: Target, folder: Path, name: str | None, task: str | None
) -> tuple[Summary, Board, str | None]:
    async def action(_: Client, found: ClusterRun, task: str | None) -> tuple[Summary, Board, str | None]:
        return runs.summary(found.run), found.board(), task

    try:
        return _with_run(target, folder, name, task, action)
    except _NeverBegan as error:
        click.echo("\n".join(map(text.safe, str(error).splitlines())), err=True)
        return runs.summary(error.run), Board(), None


def logs(target: Target, folder: Path, name: str | None, task: str | None, follow: bool) -> None:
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
        silent = True
        async for record, chunk in found.logs(records):
            silent = silent and not chunk
            sys.stdout.buffer.write(
                chunk if record.name == task else report.prefixed(lines, record.name, chunk)
            )
        if silent and not found.run.spec.store:
            click.echo(f"{found.run.name} has no store, so its logs last only as long as its pods.", err=True)

    _with_run(target, folder, name, task, action)


def cancel(target: Target, folder: Path, name: str | None) -> str:
    async def action(_: Client, found: ClusterRun, task: str | None) -> str:
        if task:
            raise UserError(f'"{task}" is a task, and only a whole run can be cancelled.')
        await found.change(cancel=True)
        return found.run.name

    return _with_run(target, folder, name, None, action, is_going)


def approve(target: Target, folder: Path, name: str | None, task: str | None) -> tuple[str, str]:
    async def action(_: Client, found: ClusterRun, task: str | None) -> tuple[str, str]:
        chosen = found.board().waiting_task(task)
        await found.approve(chosen)
        return found.run.name, chosen

    return _with_run(target, folder, name, task, action, is_waiting)
