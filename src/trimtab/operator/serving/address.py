"""The address at which the API server calls this process, and checks of other copies' addresses."""

import asyncio
from dataclasses import dataclass

from yarl import URL

from trimtab.kube.client import Client, rest_of
from trimtab.kube.kubeconfig import is_loopback
from trimtab.kube.objects import Object
from trimtab.operator.serving.installation import Service

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Address:
    service: Service
    local_port: int = 0  # With one, the API server is on this machine, and `service` is a name for loopback.

    @classmethod
    def local(cls, port: int) -> "Address":
        return cls(Service(_local_name(port), "default", port), port)

    @property
    def hosts(self) -> list[str]:
        name = f"{self.service.name}.{self.service.namespace}.svc"
        return [name, LOOPBACK] if self.local_port else [name]

    def client_config(self, path: str) -> Object:
        """A local run uses a URL, since its webhook could block the creation of a Service for loopback."""
        if self.local_port:
            return {"url": f"https://{LOOPBACK}:{self.local_port}{path}"}
        return {"service": {**self.service.reference(), "path": path}}

    def is_in(self, config: Object) -> bool:
        if service := config.get("service"):
            return (service["name"], service["namespace"]) == (self.service.name, self.service.namespace)
        return bool(self.local_port) and _local_port(config) == self.local_port

    async def is_reached(self, client: Client) -> bool:
        return bool(self.local_port) or await self.sees_alive(client, {"service": self.service.reference()})

    async def sees_alive(self, client: Client, config: Object) -> bool:
        if port := _local_port(config):
            return bool(self.local_port) and await _is_open(port)
        if not (service := config.get("service")):
            return True  # Somebody chose a URL, and we cannot tell.
        selector = f"kubernetes.io/service-name={service['name']}"
        slices = await client.list("discovery.k8s.io/v1/EndpointSlice", service["namespace"], labels=selector)
        return any(
            endpoint.get("conditions", {}).get("ready", True)
            for each in slices
            for endpoint in each.get("endpoints") or ()
        )


async def api_server_is_local(client: Client) -> bool:
    """Also checks the address that the server reports: kind or a tunnel is on loopback but cannot call us."""
    transport = rest_of(client).transport
    versions = await transport.read_object(await transport.send("GET", "/api"))
    own = [f"https://{entry['serverAddress']}" for entry in versions.get("serverAddressByClientCIDRs") or ()]
    return bool(own) and all(is_loopback(URL(url).host or "") for url in [transport.server, *own])


def _local_name(port: int) -> str:
    return f"trimtab-loopback-{port}"


def _local_port(config: Object) -> int:
    if service := config.get("service"):
        return int(service["port"]) if service["name"] == _local_name(service.get("port", 0)) else 0
    url = URL(config.get("url") or "")
    return (url.port or 0) if url.host == LOOPBACK else 0


async def _is_open(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True
