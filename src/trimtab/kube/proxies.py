"""Chooses the proxy for a cluster, by the rules of Go's programs."""

import os
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from trimtab.errors import UserError
from trimtab.kube.kubeconfig import Cluster


def proxy_for(cluster: Cluster) -> str | None:
    proxy = cluster.proxy_url or _from_environment(cluster.server)
    if not proxy:
        return None
    scheme, found, _ = proxy.partition("://")
    if found and scheme not in ("http", "https"):
        raise UserError(
            f"The proxy for {cluster.server} is {scheme}://, and only HTTP proxies are supported."
        )
    return proxy if found else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _from_environment(server: str) -> str:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    if any(_covers(entry.strip(), host, port) for entry in exempt if entry.strip()):
        return ""
    return _variable(f"{url.scheme}_proxy")


def _covers(entry: str, host: str, port: int) -> bool:
    entry = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]:" in entry else entry
    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        domain = entry.removeprefix("*")
        return entry == "*" or host == domain or host.endswith(domain if domain[0] == "." else f".{domain}")
