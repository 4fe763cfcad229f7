"""Finds the cluster and the user: in kubeconfig files, or in a pod's service account."""

import os
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import msgspec
from yarl import URL

from trimtab.errors import UserError
from trimtab.kube.documents import read_kubeconfig

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class ClusterEntry(msgspec.Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Extension] = []


class Plugin(msgspec.Struct, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: list[str] = []
    env: list[dict[str, str]] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: Plugin | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _ContextEntry(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    name: str = ""
    cluster: ClusterEntry = msgspec.field(default_factory=ClusterEntry)
    user: User = msgspec.field(default_factory=User)
    context: _ContextEntry = msgspec.field(default_factory=_ContextEntry)


class _Kubeconfig(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Named] = []
    users: list[_Named] = []
    contexts: list[_Named] = []


@dataclass(frozen=True, repr=False)  # No repr: it would show credentials.
class ConnectionSettings:
    cluster: ClusterEntry
    user: User
    namespace: str
    source: str  # Where it was read, for messages.


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def find_connection(
    kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None
) -> ConnectionSettings:
    """Looks where kubectl does: the given file, `KUBECONFIG`, `~/.kube/config`, then the pod."""
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    entries = listed.split(os.pathsep) if kubeconfig is None else [kubeconfig]
    # os.path, because pathlib raises if the home folder is missing or unreadable, as in many pods.
    paths = [Path(os.path.expanduser(entry)) for entry in entries if entry]
    if files := {path: _read(path) for path in paths if os.path.exists(path)}:
        return _choose(files, context)
    if kubeconfig is None and context is None and in_pod():
        return _service_account()
    raise UserError(
        f"No kubeconfig at {', '.join(map(str, paths))}. Set KUBECONFIG or pass --kubeconfig; "
        "`trimtab cluster up` starts a cluster to try things on."
    )


def _service_account() -> ConnectionSettings:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", 443)
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    if not (SERVICE_ACCOUNT / "token").exists():
        raise UserError(
            f"{SERVICE_ACCOUNT}: this pod has no token. Set automountServiceAccountToken to true."
        )
    return ConnectionSettings(
        ClusterEntry(server=server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        User(token_file=str(SERVICE_ACCOUNT / "token")),
        (SERVICE_ACCOUNT / "namespace").read_text().strip(),
        str(SERVICE_ACCOUNT),
    )


def _read(path: Path) -> _Kubeconfig:
    try:
        file = msgspec.convert(read_kubeconfig(path), _Kubeconfig, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: not a kubeconfig: {error}") from None
    _anchor_paths(file, path.absolute().parent)
    return file


def _anchor_paths(file: _Kubeconfig, folder: Path) -> None:
    def anchored(path: str) -> str:
        return path and str(folder / path)

    for entry in file.clusters:
        entry.cluster.certificate_authority = anchored(entry.cluster.certificate_authority)
    for user in (entry.user for entry in file.users):
        user.token_file = anchored(user.token_file)
        user.client_certificate = anchored(user.client_certificate)
        user.client_key = anchored(user.client_key)
        if user.exec and os.sep in user.exec.command:  # A bare name is looked up on PATH.
            user.exec.command = anchored(user.exec.command)


def _choose(files: dict[Path, _Kubeconfig], context: str | None) -> ConnectionSettings:
    source = os.pathsep.join(map(str, files))

    def first(section: str, name: str) -> _Named:
        entries: list[_Named] = [entry for file in files.values() for entry in getattr(file, f"{section}s")]
        for entry in entries:
            if entry.name == name:
                return entry
        known = ", ".join(entry.name for entry in entries) or "none"
        raise UserError(f'{source}: no {section} is named "{name}". It has: {known}.')

    name = context or next((file.current_context for file in files.values() if file.current_context), "")
    if not name:
        raise UserError(f"{source}: no current-context. Pass --context, or run `kubectl config use-context`.")
    chosen = first("context", name).context
    cluster = first("cluster", chosen.cluster).cluster
    user = first("user", chosen.user).user if chosen.user else User()
    server = web_url(cluster.server, "https")
    if server is None or server.raw_user or server.raw_password:
        raise UserError(f'{source}: cluster "{chosen.cluster}" needs a `server` such as https://host:6443.')
    cluster.server = str(server.with_query(None).with_fragment(None)).rstrip("/")
    if cluster.tls_server_name and not _is_host(cluster.tls_server_name):
        raise UserError(f'{source}: the `tls-server-name` of cluster "{chosen.cluster}" is not a host name.')
    if server.scheme == "http" and not is_loopback(server.host or ""):
        # Like kubectl, send no credentials over plain HTTP.
        user = User(
            as_user=user.as_user,
            as_uid=user.as_uid,
            as_groups=user.as_groups,
            as_user_extra=user.as_user_extra,
        )
    if user.auth_provider:
        raise UserError(
            f'{source}: user "{chosen.user}" has an `auth-provider`. Use an `exec` plugin instead.'
        )
    return ConnectionSettings(cluster, user, chosen.namespace or "default", source)


def web_url(text: str, default_scheme: str) -> URL | None:
    """The URL, or None if it is not a usable HTTP or HTTPS address."""
    try:
        url = URL(text.strip() if "://" in text else f"{default_scheme}://{text.strip()}")
        url = URL(str(url))  # yarl accepts `[a:b]` at first, and rejects it when it is parsed again.
        usable = url.scheme in ("http", "https") and url.host and url.port and _is_host(url.raw_host or "")
    except (ValueError, IndexError):
        return None
    return url if usable else None


def _is_host(name: str) -> bool:
    try:
        return bool(name.encode("idna")) and name.isprintable() and " " not in name
    except UnicodeError:
        return False


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
