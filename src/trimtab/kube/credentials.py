"""Keeps the headers and the TLS context for a connection fresh, as tokens and CAs rotate."""

import asyncio
import base64
import binascii
import contextlib
import json
import os
import ssl
import sys
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from trimtab.errors import UserError
from trimtab.kube.kubeconfig import ConnectionSettings, Plugin
from trimtab.kube.tls import client_context

REREAD_SECONDS = 60.0  # The same as client-go, for a token file.
EXPIRY_MARGIN_SECONDS = 10.0  # The plugin is run again this long before its credential expires.
TRANSIT_SECONDS = 2.0  # While the plugin runs, the old credential is used until this close to expiry.
PLUGIN_SECONDS = 300.0  # Long enough to log in through a browser.
PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


class _Grant(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _Grant


@dataclass(frozen=True, repr=False)
class Identity:
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    stale_at: float
    usable_until: float


class Credentials:
    def __init__(self, connection: ConnectionSettings) -> None:
        self._connection = connection
        self._identity: Identity | None = None
        self._grant: _Grant | None = None
        self._tls: tuple[tuple[bytes, bytes, bytes], ssl.SSLContext] | None = None
        self._loading: asyncio.Task[Identity] | None = None

    async def current(self) -> Identity:
        if (identity := self._identity) and time.time() < identity.stale_at:
            return identity
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._load())
            # Keep asyncio from logging an error that nobody awaited. The next request tries again.
            self._loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        if identity and time.time() < identity.usable_until:
            return identity
        # A request that times out must not kill the plugin, or a slow one would never finish.
        return await asyncio.shield(self._loading)

    async def close(self) -> None:
        if self._loading and self._loading.cancel():
            await asyncio.wait([self._loading])

    def reject(self, identity: Identity) -> None:
        """Makes the next request reload the credentials, once even if many requests were rejected."""
        if identity is self._identity:
            self._identity = self._grant = None

    async def _load(self) -> Identity:
        cluster, user = self._connection.cluster, self._connection.user
        authority = self._content(
            "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority
        )
        certificate = self._content(
            "client-certificate", user.client_certificate_data, user.client_certificate
        )
        key = self._content("client-key", user.client_key_data, user.client_key)
        token = self._content("tokenFile", "", user.token_file).decode("utf-8-sig", "replace") or user.token
        stale_at, usable_until = time.time() + REREAD_SECONDS, 0.0
        if user.exec and not (token or user.username or (certificate and key)):  # As kubectl.
            if self._grant is None or _expiry(self._grant) <= time.time():
                self._grant = await _run_plugin(user.exec, self._connection, authority)
            token, stale_at = self._grant.token, min(stale_at, _expiry(self._grant))
            usable_until = _expiry(self._grant) + EXPIRY_MARGIN_SECONDS - TRANSIT_SECONDS
            if self._grant.client_certificate_data:
                certificate = self._grant.client_certificate_data.encode()
                key = self._grant.client_key_data.encode()
        tls = self._context(authority, certificate, key)
        self._identity = Identity(self._headers(token.strip()), tls, stale_at, usable_until)
        return self._identity

    def _headers(self, token: str) -> list[tuple[str, str]]:
        user = self._connection.user
        headers = [("Impersonate-Group", group) for group in user.as_groups]
        if user.as_user:
            headers.append(("Impersonate-User", user.as_user))
        if user.as_uid:
            headers.append(("Impersonate-Uid", user.as_uid))
        for key, values in user.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        if token:
            headers.append(("Authorization", f"Bearer {token}"))
        elif user.username:
            pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            headers.append(("Authorization", f"Basic {pair}"))
        if not all(value.isprintable() for _, value in headers):
            raise UserError(f"{self._connection.source}: the user's token or name holds a line break.")
        return headers

    def _context(self, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
        # Connections are pooled by context, so it is replaced only when its inputs change.
        if self._tls is None or self._tls[0] != (authority, certificate, key):
            verify = not self._connection.cluster.insecure_skip_tls_verify
            try:
                context = client_context(authority, certificate, key, verify=verify)
            except (ssl.SSLError, ValueError) as error:
                raise UserError(
                    f"{self._connection.source}: a certificate or key is not valid PEM: {error}"
                ) from None
            self._tls = ((authority, certificate, key), context)
        return self._tls[1]

    def _content(self, field: str, data: str, path: str) -> bytes:
        try:
            if data:
                return base64.b64decode("".join(data.split()), validate=True)
            return Path(path).read_bytes() if path else b""
        except (binascii.Error, ValueError):
            raise UserError(f"{self._connection.source}: `{field}-data` is not base64.") from None
        except OSError as error:
            raise UserError(f"{self._connection.source}: `{field}` {path}: {error.strerror}") from None


def _expiry(grant: _Grant) -> float:
    moment = grant.expiration_timestamp
    return moment.timestamp() - EXPIRY_MARGIN_SECONDS if moment else float("inf")


async def _run_plugin(plugin: Plugin, connection: ConnectionSettings, authority: bytes) -> _Grant:
    place = f"{connection.source}: the credential plugin `{plugin.command}`"
    if not plugin.command:
        raise UserError(f"{connection.source}: the user's `exec` has no `command`.")
    if plugin.api_version not in PLUGIN_VERSIONS:
        raise UserError(f'{place} has apiVersion "{plugin.api_version}". Use {PLUGIN_VERSIONS[0]}.')
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise UserError(f"{place} needs a terminal.")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(connection, authority)
    info = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    extra = {entry["name"]: entry.get("value", "") for entry in plugin.env if "name" in entry}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            env={**os.environ, **extra, "KUBERNETES_EXEC_INFO": info},
        )
    except OSError as error:
        raise UserError(f"{place} cannot start: {error.strerror}. {plugin.install_hint}".strip()) from None
    except ValueError as error:  # Such as a variable's name with "=" in it.
        raise UserError(f"{place} cannot start: {error}.") from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), PLUGIN_SECONDS)
    except TimeoutError:
        raise UserError(f"{place} gave no answer in {PLUGIN_SECONDS:.0f} s.") from None
    finally:
        if process.returncode is None:
            process.kill()
            with contextlib.suppress(TimeoutError):  # A child of the plugin may keep its output open.
                await asyncio.wait_for(process.wait(), 1)
    if process.returncode:
        raise UserError(f"{place} failed with exit code {process.returncode}.")
    try:
        grant = msgspec.json.decode(output, type=_ExecCredential).status
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{place} did not print an ExecCredential: {error}") from None
    if not grant.token and not (grant.client_certificate_data and grant.client_key_data):
        raise UserError(f"{place} gave neither a token nor a certificate with its key.")
    return grant


def _cluster_info(connection: ConnectionSettings, authority: bytes) -> dict[str, Any]:
    cluster = connection.cluster
    extensions = {entry.name: entry.extension for entry in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in info.items() if value}
