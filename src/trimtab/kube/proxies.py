"""Chooses the proxy for a cluster, by the rules of Go's programs."""

import os
from ipaddress import ip_address, ip_network

from yarl import URL

from trimtab.errors import UserError
from trimtab.kube.kubeconfig import ClusterEntry, is_loopback, web_url


def proxy_for(cluster: ClusterEntry) -> URL | None:
    proxy = cluster.proxy_url or _from_environment(URL(cluster.server))
    if not proxy:
        return None
    if url := web_url(proxy, "http"):
        return url
    # The message leaves out the URL, which may hold a password.
    problem = "is a SOCKS proxy" if proxy.lower().startswith("socks") and "://" in proxy else "is not valid"
    place = "`proxy-url`" if cluster.proxy_url else f"{URL(cluster.server).scheme.upper()}_PROXY"
    raise UserError(f"The {place} for {cluster.server} {problem}. Use one such as http://proxy:3128.")


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _from_environment(server: URL) -> str:
    host, exempt = server.raw_host or "", _variable("no_proxy").lower().split(",")
    if is_loopback(host) or any(_covers(entry.strip(), host, server.port) for entry in exempt):
        return ""
    return _variable(f"{server.scheme}_proxy")


def _covers(entry: str, host: str, port: int | None) -> bool:
    entry = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]:" in entry else entry
    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        domain = entry.removeprefix("*")
        suffix = domain if domain.startswith(".") else f".{domain}"
        return entry == "*" or (bool(domain) and (host == domain or host.endswith(suffix)))
