"""Points the API server at this copy of an operator: its webhooks, its conversions and its APIs.

Each copy has webhook configurations of its own. A CRD or an APIService has room for one copy, and stays
with the one that has it for as long as that one answers.
"""

import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from trimtab.errors import UserError
from trimtab.kube.client import Client, rest_of
from trimtab.kube.errors import ApiError, UnknownKindError
from trimtab.kube.objects import Object, kind_of
from trimtab.operator.api.crds import converted_crds
from trimtab.operator.api.declaration import Declaration, Stage
from trimtab.operator.api.static_discovery import offline_endpoint
from trimtab.operator.crd.build import CRD
from trimtab.operator.crd.install import install_crd
from trimtab.operator.crd.versions import CONVERSION_PATH, with_webhook
from trimtab.operator.objects.ownership import copy_name
from trimtab.operator.serving import installation
from trimtab.operator.serving.address import LOOPBACK, Address
from trimtab.operator.serving.certificates import bundle, missing
from trimtab.operator.serving.implicit_hooks import all_hooks
from trimtab.operator.serving.webhooks import NAMESPACE_NAME, hook_path, probe_webhook, webhook
from trimtab.operator.serving.withdrawal import TEMPORARY

log = logging.getLogger("trimtab")


class Registrar:
    def __init__(
        self, operator: Declaration, client: Client, address: Address, namespace: str, operator_class: str
    ) -> None:
        self.token = ""
        """The secret end of our webhooks' paths. The first replica makes it up, and the others read it."""
        self.tokens: set[str] = set()
        self.held: set[Stage] = set()
        self.notes: list[str] = []
        """Problems that are no reason to take this replica out of its Service."""
        self._operator = operator
        self._client = client
        self._address = address
        self._namespace = namespace
        self._class = operator_class
        self._crds = converted_crds(operator)
        self._installed: set[str] = set()
        self._authorities: Sequence[str] = ()
        self._leading = False
        self._name = address.service.configuration
        if address.local_port:
            self._name = f"{copy_name(operator.name, namespace, operator_class)}.local.trimtab.dev"

    async def register(self, authorities: Sequence[str], *, leading: bool) -> None:
        """When it returns, all that points at this copy trusts these authorities."""
        self._authorities, self._leading = authorities, leading
        steps = [partial(self._conversion, crd) for crd in self._crds]
        steps += [partial(self._api, version) for version in installation.api_versions(self._operator)]
        steps += [partial(self._admission, stage) for stage in installation.stages(self._operator)]
        notes, failures = [], []
        for step in steps:  # Run every step, so that one failure does not let the others' CA bundles expire.
            try:
                notes.append(await _retry_on_conflict(step))
            except UserError as error:
                failures.append(error)
        self.notes = list(filter(None, notes))
        if failures:
            raise failures[0]

    def temporary_objects(self) -> list[str]:
        """The objects to delete after a local run. A CRD keeps its webhook, or its versions would mix."""
        made = [installation.empty_configuration(s, self._name) for s in installation.stages(self._operator)]
        made += [installation.api_service(each, {}) for each in installation.api_versions(self._operator)]
        alias = [f"v1/Service/{self._address.service.name}"] if self._operator.apis or self._crds else []
        return [*(f"{kind_of(obj)}/{obj['metadata']['name']}" for obj in made), *alias]

    async def _admission(self, stage: Stage) -> str:
        empty = installation.empty_configuration(stage, self._name)
        if (live := await self._get(empty) or await self._make_locally(empty)) is None:
            raise missing(f"{empty['kind']} {self._name}")
        entries = live.get("webhooks") or []
        config = entries[0]["clientConfig"] if entries else {}
        ours = self._address.is_in(config)
        if (
            entries
            and not ours
            and self._address.local_port
            and await self._address.sees_alive(self._client, config)
        ):
            self.held.discard(stage)
            return ""
        if ours:
            path = config.get("url") or config["service"].get("path", "")
            if len(token := path.rpartition("/")[2]) == 32 and token.isalnum():
                self.token = token
        self.token = self.token or secrets.token_hex(16)
        self.tokens.add(self.token)
        # In a rolling update two releases run, and only one of them may say what the rules are.
        wanted = await self._webhooks(stage) if self._leading or not ours else entries
        trusted = bundle(config.get("caBundle", "") if ours else "", self._authorities)
        wanted = [{**each, "clientConfig": {**each["clientConfig"], "caBundle": trusted}} for each in wanted]
        if _compared(wanted) != _compared(entries):
            await self._patch(live, {"webhooks": wanted})
        self.held.add(stage)
        return ""

    async def _webhooks(self, stage: Stage) -> list[Object]:
        local = bool(self._address.local_port)
        entries = {}
        for hook in all_hooks(self._operator):
            if hook.stage == stage:
                entries[hook_path(hook)] = webhook(
                    self._operator,
                    hook,
                    await self._plural(hook.kind),
                    namespace=self._namespace,
                    operator_class=self._class,
                    service=None if local else self._address.service,
                )
        if local:
            entries[f"/{stage}/probe"] = probe_webhook(self.token)
        return [
            {**entry, "clientConfig": self._address.client_config(f"{path}/{self.token}")}
            for path, entry in entries.items()
        ]

    async def _plural(self, kind: str) -> str:
        if kind not in self._operator.resources:
            with suppress(UnknownKindError):
                rest = rest_of(self._client)
                return (rest.endpoints.get(kind) or await rest.discover(kind)).plural
        return offline_endpoint(self._operator, kind).plural

    async def _conversion(self, crd: Object) -> str:
        name = crd["metadata"]["name"]
        await self._ensure_loopback_service()
        config = {"url": None, "service": {**self._address.service.reference(), "path": CONVERSION_PATH}}
        live = await self._client.get(CRD, name)
        # A new version is added only once the requests to convert it would reach a replica that can.
        due = name not in self._installed or live is None
        if due and self._leading and (live is None or await self._address.is_reached(self._client)):
            earlier = _conversion_config(live)
            trusted = bundle(
                earlier.get("caBundle", "") if self._address.is_in(earlier) else "", self._authorities
            )
            await install_crd(self._client, with_webhook(crd, {**config, "caBundle": trusted}))
            self._installed.add(name)
            live = await self._client.get(CRD, name)
        if live is None or not (current := _conversion_config(live)):
            return f"The CRD {name} does not have this operator's versions yet."
        known = {version["name"] for version in crd["spec"]["versions"]}
        able = all(version["name"] in known for version in live["spec"]["versions"])
        if trusted := await self._claim(current, f"conversion of {name}", able=able):
            webhook = {"clientConfig": {**config, "caBundle": trusted}}
            await self._patch(live, {"spec": {"conversion": {"webhook": webhook}}})
        return ""

    async def _api(self, api_version: str) -> str:
        wanted = installation.api_service(api_version, self._address.service.reference())
        name = wanted["metadata"]["name"]
        await self._ensure_loopback_service()
        if (live := await self._get(wanted) or await self._make_locally(wanted)) is None:
            return str(missing(f"APIService {name}"))
        if not live["spec"].get("service"):
            raise UserError(
                f"{api_version} is served by CRDs or by Kubernetes. Give the API a group of its own."
            )
        if trusted := await self._claim(live["spec"], api_version):
            await self._patch(
                live, {"spec": {"service": self._address.service.reference(), "caBundle": trusted}}
            )
        return ""

    async def _claim(self, config: Object, what: str, *, able: bool = True) -> str:
        """The CA bundle to write with our address, or "" if the registration should stay as it is."""
        registered = config.get("caBundle", "")
        if self._address.is_in(config):
            trusted = bundle(registered, self._authorities)
            return trusted if trusted != registered else ""
        if not able:
            return ""
        # Two copies that are both down must not pass it back and forth.
        if registered and (
            await self._address.sees_alive(self._client, config)
            or not await self._address.is_reached(self._client)
        ):
            return ""
        log.info("Taking over the %s", what)
        return bundle("", self._authorities)

    async def _ensure_loopback_service(self) -> None:
        """Creates a Service for loopback. An APIService cannot use a URL, and a CRD's blocks an install."""
        service = self._address.service
        alias = {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": service.name, "namespace": service.namespace},
            "spec": {"type": "ExternalName", "externalName": LOOPBACK},
        }
        if self._address.local_port and await self._get(alias) is None:
            await self._make_locally(alias)

    async def _make_locally(self, obj: Object) -> Object | None:
        """Only a local run creates it. A pod could otherwise bring its webhooks back during an uninstall."""
        if not self._address.local_port:
            return None
        return await self._client.create({**obj, "metadata": {**obj["metadata"], "labels": {TEMPORARY: ""}}})

    async def _get(self, obj: Object) -> Object | None:
        return await self._client.get(kind_of(obj), obj["metadata"]["name"], obj["metadata"].get("namespace"))

    async def _patch(self, live: Object, change: Object) -> None:
        guard = {"resourceVersion": live["metadata"]["resourceVersion"]}
        await self._client.patch(kind_of(live), live["metadata"]["name"], {**change, "metadata": guard})


async def _retry_on_conflict(step: Callable[[], Awaitable[str]]) -> str:
    while True:
        try:
            return await step()
        except ApiError as error:
            if error.code != 409:
                raise


def _conversion_config(crd: Object | None) -> Object:
    return dict(crd["spec"].get("conversion", {}).get("webhook", {}).get("clientConfig", {})) if crd else {}


def _compared(entries: list[Object]) -> list[Object]:
    """Without what the server defaults, and what AKS adds to every namespace selector."""
    return [
        {
            **entry,
            "reinvocationPolicy": None,
            "namespaceSelector": [
                term
                for term in entry.get("namespaceSelector", {}).get("matchExpressions", [])
                if term["key"] == NAMESPACE_NAME
            ],
        }
        for entry in entries
    ]
