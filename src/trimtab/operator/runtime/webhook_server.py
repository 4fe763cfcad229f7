"""Keeps one replica reachable and trusted: its certificate, its registrations, and when it is ready."""

import asyncio
import logging
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from trimtab.errors import UserError
from trimtab.kube.client import ToolkitClient, rest_of
from trimtab.kube.kubeconfig import in_pod
from trimtab.operator.api.crds import converted_crds
from trimtab.operator.api.declaration import Declaration
from trimtab.operator.runtime.settings import OperatorSettings
from trimtab.operator.serving.address import LOOPBACK, Address, api_server_is_local
from trimtab.operator.serving.aggregated import check_apis
from trimtab.operator.serving.certificates import Certificate, CertificateSet
from trimtab.operator.serving.front_proxy import FrontProxy
from trimtab.operator.serving.https import Https
from trimtab.operator.serving.installation import Service
from trimtab.operator.serving.migration import Migration
from trimtab.operator.serving.registrar import Registrar
from trimtab.operator.serving.webhooks import probe_object
from trimtab.operator.serving.withdrawal import start_watchdog, withdraw

_STARTING_POLL_SECONDS = 0.25
_WITHDRAW_SECONDS = 10

log = logging.getLogger("trimtab")


class WebhookServer:
    def __init__(
        self,
        operator: Declaration,
        client: ToolkitClient,
        settings: OperatorSettings,
        leading: Callable[[], bool],
    ) -> None:
        check_apis(operator)
        self.ready = False
        """Whether its Service may send it requests. Once true, only stopping ends it."""
        self._operator = operator
        self._client = client
        self._settings = settings
        self._intervals = settings.intervals
        self._leading = leading
        self.https = Https(operator, client, settings.operator_class)
        self._local = not (settings.service or settings.tls_dir)
        self._registrar: Registrar | None = None
        self._front_proxy: FrontProxy | None = None
        self._presented: Certificate | None = None
        self._registered_at: dict[Certificate, float] = {}
        self._problems: list[str] = []
        self._failing = False
        self._watchdog: subprocess.Popen[bytes] | None = None

    def problems(self) -> list[str]:
        return self._problems or ([] if self.ready else ["The API server cannot call this replica yet."])

    async def start(self) -> bool:
        """False if the API server has no way to call this process."""
        settings = self._settings
        if self._local and not await api_server_is_local(self._client):
            if in_pod():
                raise UserError(
                    "This operator is called by the API server, so in a pod it needs --service NAME."
                )
            reason = (
                "The API server is not on this machine, so it cannot call webhooks, converters or APIs here."
            )
            if not self._operator.reconcilers:
                raise UserError(f"{reason} Deploy the operator, or try it on `trimtab cluster up`.")
            log.warning("%s Only reconciling.", reason)
            return False
        if settings.tls_dir:
            self.https.tokens = None
            self._present_files()
        port = await self.https.listen(*((LOOPBACK, 0) if self._local else settings.https))
        if not settings.tls_dir:
            service = Service(settings.service, self._client.namespace, settings.service_port)
            self._address = Address.local(port) if self._local else Address(service)
            self._certificates = CertificateSet(self._address.hosts, self._intervals.lifetime)
            self._registrar = Registrar(
                self._operator, self._client, self._address, settings.namespace, settings.operator_class
            )
            self.https.tokens = self._registrar.tokens
            if self._local:
                objects = self._registrar.temporary_objects()
                self._watchdog = start_watchdog(settings.kubeconfig, settings.context, port, objects)
        await self._refresh()
        return True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            poll, settle = self._intervals.poll, self._intervals.settle
            for crd in converted_crds(self._operator):
                migration = Migration(self._client, crd, self._settings.namespace, poll, settle)
                tasks.create_task(migration.run(self._leading))
            while True:
                starting = not (self.ready or self._failing)
                await asyncio.sleep(min(poll, _STARTING_POLL_SECONDS) if starting else poll)
                await self._refresh()

    async def close(self, stopping_for: float) -> None:
        was_ready, self.ready = self.ready, False
        try:
            if self._local and self._registrar:
                async with asyncio.timeout(_WITHDRAW_SECONDS):
                    await withdraw(self._client, self._address, self._registrar.temporary_objects())
                    while self._registrar.held and await self._probe():
                        await asyncio.sleep(0.02)
            elif was_ready:  # Requests keep coming until every node knows that the pod is going.
                await asyncio.sleep(self._intervals.settle - stopping_for)
        except (UserError, TimeoutError) as error:
            log.warning("Could not remove this run's webhooks and APIs: %s", str(error) or "no answer")
        finally:
            if self._watchdog:
                self._watchdog.communicate(b"\n")  # A line tells it to end without withdrawing.
            await self.https.close()

    async def _refresh(self) -> None:
        try:
            if self._operator.apis:
                self._front_proxy = await FrontProxy.read(self._client)
            if self._registrar:
                trusted = await self._rotate(self._registrar)
            else:
                self._present_files()
                trusted = True
            if trusted and not self.ready and (not self._local or await self._is_called()):
                self.ready = True
                log.info("Answering the API server")
            problems, self._failing = self._registrar.notes if self._registrar else [], False
        except UserError as error:
            problems, self._failing = [str(error)], True
        for problem in problems:
            if problem not in self._problems:
                log.warning("%s", problem)
        self._problems = problems

    async def _rotate(self, registrar: Registrar) -> bool:
        """Moves on to a certificate only after it has been in every registration for a while."""
        if self._local:
            self._certificates.renew()
        else:
            await self._certificates.share(self._client, self._address.service)
        certificates = self._certificates.certificates
        if self._presented is None:  # The oldest is the most likely to be trusted already.
            self._presented = certificates[0]
        self._present(self._presented)
        wanted = [self._presented, *certificates]
        await registrar.register([each.authority for each in wanted], leading=self._leading())
        now = time.monotonic()
        self._registered_at = {each: self._registered_at.get(each, now) for each in wanted}
        settled = [each for each in wanted if now - self._registered_at[each] >= self._intervals.settle]
        if settled:
            self._present(settled[-1])
        return self._local or bool(settled)

    def _present(self, certificate: Certificate) -> None:
        self._presented = certificate
        self.https.present(certificate.certificate.encode(), certificate.key.encode(), self._front_proxy)

    def _present_files(self) -> None:
        folder = Path(self._settings.tls_dir)
        try:
            certificate, key = ((folder / name).read_bytes() for name in ("tls.crt", "tls.key"))
            self.https.present(certificate, key, self._front_proxy)
        except OSError as error:
            raise UserError(f"{folder} must hold a tls.crt and its tls.key, in PEM: {error}") from None

    async def _is_called(self) -> bool:
        """Whether the API server already calls this local run, so that a test's first write is checked."""
        if self._registrar and self._registrar.held and not self._registrar.held <= await self._probe():
            return False
        try:
            for kind in self._operator.apis:
                await rest_of(self._client).discover(kind)
        except UserError as error:
            log.debug("Not yet called for its API: %s", error)
            return False
        return True

    async def _probe(self) -> set[str]:
        """The stages at which the API server now calls this process."""
        assert self._registrar
        self.https.probed = set()
        await self._client.create(probe_object(self._registrar.token), dry_run=True)
        return self.https.probed
