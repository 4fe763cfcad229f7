"""Authenticates a request that the API server passes on, and authorizes it with an access review."""

import json
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from aiohttp import web

from trimtab.errors import UserError
from trimtab.kube.client import Client, ToolkitClient
from trimtab.kube.errors import Access, ApiError
from trimtab.operator.serving.installation import FRONT_PROXY_SETTINGS


@dataclass(frozen=True)
class Caller:
    user: str
    uid: str
    groups: list[str]
    extra: dict[str, list[str]]

    async def authorize(self, client: ToolkitClient, access: Access, version: str) -> None:
        attributes = {**access._asdict(), "version": version}
        del attributes["dry_run"]
        review = await client.create_strictly(
            {
                "apiVersion": "authorization.k8s.io/v1",
                "kind": "SubjectAccessReview",
                "metadata": {},
                "spec": {**vars(self), "resourceAttributes": attributes},
            }
        )
        if not review["status"]["allowed"]:
            raise ApiError(403, "Forbidden", f'User "{self.user}" cannot {access}.')


@dataclass(frozen=True)
class FrontProxy:
    """How the API server identifies itself when it passes a request on."""

    authority: str
    allowed_names: list[str]
    user_headers: list[str]
    uid_headers: list[str]
    group_headers: list[str]
    extra_prefixes: list[str]

    @classmethod
    async def read(cls, client: Client) -> Self:
        data = (await client.get("v1/ConfigMap", FRONT_PROXY_SETTINGS, "kube-system") or {}).get("data", {})
        if not (authority := data.get("requestheader-client-ca-file")):
            raise UserError(
                f"kube-system/{FRONT_PROXY_SETTINGS} names no front proxy, so this cluster cannot aggregate "
                "APIs. Its API server needs the --requestheader flags."
            )
        keys = ("allowed-names", "username-headers", "uid-headers", "group-headers", "extra-headers-prefix")
        return cls(authority, *(json.loads(data.get(f"requestheader-{key}") or "[]") or [] for key in keys))

    def identify(self, request: web.Request) -> Caller:
        # TLS has checked that a certificate, if there is one, comes from `authority`.
        certificate = request.get_extra_info("peercert") or {}
        names = [
            value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"
        ]
        allowed = not self.allowed_names or (len(names) == 1 and names[0] in self.allowed_names)
        headers = request.headers
        user, uid = (
            next(filter(None, map(headers.get, listed)), "")
            for listed in (self.user_headers, self.uid_headers)
        )
        if not (certificate and allowed and user):
            raise ApiError(401, "Unauthorized", "Only the Kubernetes API server may call this port.")
        groups = [group for name in self.group_headers for group in headers.getall(name, ())]
        extra: dict[str, list[str]] = {}
        for prefix in self.extra_prefixes:
            for name, value in headers.items():
                if name.lower().startswith(prefix.lower()):
                    extra.setdefault(unquote(name[len(prefix) :].lower()), []).append(value)
        return Caller(user, uid, groups, extra)
