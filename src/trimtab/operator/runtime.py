"""Runs an operator: its watches, workers, election and probes, which live and die together."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from trimtab.errors import UserError
from trimtab.kube.client import Client
from trimtab.kube.errors import Access
from trimtab.kube.watch import Watch
from trimtab.operator.cache import Cache
from trimtab.operator.controller import Controller
from trimtab.operator.declaration import Operator
from trimtab.operator.installing import install_crd
from trimtab.operator.lease import Election, Timing
from trimtab.operator.permissions import Permissions
from trimtab.operator.store import Store

DRAIN_SECONDS = 20.0  # Within a pod's default grace of 30 s.

log = logging.getLogger("trimtab")


@dataclass(frozen=True, kw_only=True)
class Settings:
    kubeconfig: str | os.PathLike[str] | None = None
    context: str | None = None
    namespace: str = ""  # "" for all of them.
    operator_class: str = ""  # "" for the objects that have none.
    workers: int = 32  # For each reconciler.
    leader_elect: bool = False
    lease_timing: Timing = field(default_factory=Timing)
    listen: tuple[str, int] | None = None


class Runtime:
    def __init__(self, operator: Operator, settings: Settings) -> None:
        if not operator._reconcilers:
            raise UserError(f'The operator "{operator.name}" has no reconciler.')
        self.stopping = asyncio.Event()
        self._operator = operator
        self._settings = settings
        self._client = self._connect()
        self._cache = Cache(operator, settings.namespace, settings.operator_class)
        self._permissions = Permissions(self._client, self._retry_failed)
        self._election = self._new_election() if settings.leader_elect else None
        writer = self._client._guarded(self._check_write)
        writer._on_forbidden = self._permissions.suspect
        self._controllers = [
            Controller(reconciler, self._cache, writer, self._check_leading)
            for reconciler in operator._reconcilers.values()
        ]
        self._tasks: set[asyncio.Future[None]] = set()
        self._announced = False
        for store in self._cache.stores.values():
            store.on_state.append(self._log_state)

    @property
    def busy(self) -> bool:
        return any(controller.queue.active for controller in self._controllers)

    def problems(self) -> list[str]:
        """Why it is not ready. A replica that stands by is ready, or a rolling update could never finish."""
        found = [f"Missing permission to {access}" for access in sorted(self._permissions.missing)]
        for kind, store in self._cache.stores.items():
            if problem := store.problem or (store.missing if kind in self._operator._reconcilers else None):
                found.append(f"{kind}: {problem}")
            elif not store.synced:
                found.append(f"{kind}: not listed yet")
        return found

    async def run(self) -> None:
        """Returns once `stopping` is set and work has drained. Raises if any of its tasks ends."""
        threads = self._settings.workers * len(self._controllers) + 4  # And some for name lookups.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads, "reconcile"))
        async with self._client, AsyncExitStack() as stack:
            if self._settings.listen:
                await self._serve(stack, self._settings.listen)
            stop = self._spawn(self._await_stop())
            drained = False
            try:
                if await self._unless_stopped(self._spawn(self._prepare())):
                    self._start_background()
                    if self._election is None or await self._unless_stopped(
                        asyncio.wrap_future(self._election.won)
                    ):
                        self._start_workers()
                        await self._unless_stopped(stop)
                drained = await self._drain()
            finally:
                await self._shut_down(hand_over=drained)

    def _connect(self) -> Client:
        return Client(
            self._settings.kubeconfig, context=self._settings.context, field_manager=self._operator.name
        )

    def _new_election(self) -> Election:
        client, namespace = self._connect(), self._settings.namespace
        client._on_forbidden = self._permissions.suspect
        # Copies that serve different namespaces or classes are not each other's replicas.
        name = f"{self._operator.name}.{namespace}" if namespace else self._operator.name
        if self._settings.operator_class:
            name += f".class.{self._settings.operator_class}"
        return Election(client, name, client.namespace, self._settings.lease_timing)

    async def _serve(self, stack: AsyncExitStack, address: tuple[str, int]) -> None:
        # Imported here: an operator that opens no port need not pay for a web server.
        from trimtab.operator.serving.metrics import Metrics
        from trimtab.operator.serving.probes import serve_probes

        metrics = Metrics(self._controllers, self._settings.workers, self._client._transport, self._election)
        await stack.enter_async_context(serve_probes(address, self.problems, metrics.render))

    async def _prepare(self) -> None:
        await self._client._discover("v1/Namespace")  # A wrong address or credential is said at once.
        for resource in self._operator._resources.values():
            await install_crd(self._client, resource.__crd__)

    def _start_background(self) -> None:
        for kind, store in self._cache.stores.items():
            self._spawn(
                Watch(self._client, kind, store, self._settings.namespace, self._cache.selectors[kind]).run()
            )
        self._spawn(self._permissions.run())
        if self._election:
            self._election.start()
            self._tasks.add(asyncio.wrap_future(self._election.ended))

    def _start_workers(self) -> None:
        for controller in self._controllers:
            for _ in range(self._settings.workers):
                self._spawn(controller.work())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        return task

    async def _await_stop(self) -> None:
        await self.stopping.wait()

    async def _unless_stopped(self, goal: asyncio.Future[None]) -> bool:
        done, _ = await asyncio.wait({goal, *self._tasks}, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
        self._tasks -= done
        if done != {goal} and not self.stopping.is_set():
            raise RuntimeError(f"A background task ended: {done - {goal}}")
        return not self.stopping.is_set()

    async def _drain(self) -> bool:
        for controller in self._controllers:
            controller.draining = True
        deadline = asyncio.get_running_loop().time() + DRAIN_SECONDS
        while self.busy:
            if asyncio.get_running_loop().time() > deadline:
                log.warning("Stopping with a reconcile still running")
                return False
            await asyncio.sleep(0.02)
        return True

    async def _shut_down(self, *, hand_over: bool) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # Only when nothing of ours can still be acting. Otherwise the Lease runs out by itself.
        if self._election:
            await self._election.end(hand_over=hand_over)

    def _check_leading(self) -> None:
        if self._election:
            self._election.check()

    def _check_write(self, access: Access) -> None:
        if access.verb not in ("get", "list", "watch"):
            self._check_leading()

    def _retry_failed(self) -> None:
        for controller in self._controllers:
            controller.retry_failed()

    def _log_state(self, store: Store) -> None:
        reconcilers = self._operator._reconcilers
        # Whether a child is optional is known only when it is returned. One that is not fails its parent.
        may_be_absent = store.kind not in reconcilers and any(
            store.kind in r.owns for r in reconcilers.values()
        )
        if store.missing and may_be_absent and not store.problem:
            log.info(
                "The cluster has no %s. Until it has, optional children of that kind are left out.",
                store.kind,
            )
        if problem := store.problem or (None if may_be_absent else store.missing):
            log.warning("%s: %s", store.kind, problem)
            self._announced = False
        elif not self._announced and not self.problems():
            where = f"namespace {self._settings.namespace}" if self._settings.namespace else "all namespaces"
            log.info("Watching %s in %s", ", ".join(self._operator._reconcilers), where)
            self._announced = True
