"""Names of kinds, and the URL paths that discovery gives them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote

from trimtab.errors import UserError

_PLAIN_NAME = re.compile("[a-z0-9][a-z0-9.-]*")
_KIND = re.compile(r"(?:([a-z0-9.-]+)/)?(v[0-9][a-z0-9]*)/([A-Za-z][A-Za-z0-9]*)")
# Kinds whose group is often forgotten. RBAC rules made without the group would grant nothing.
_GROUPS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps"),
    **dict.fromkeys(("Job", "CronJob"), "batch"),
    **dict.fromkeys(("Ingress", "NetworkPolicy"), "networking.k8s.io"),
    **dict.fromkeys(
        ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), "rbac.authorization.k8s.io"
    ),
}


def split_kind(kind: str) -> tuple[str, str, str]:
    """`apps/v1/Deployment` as its group, version and bare kind."""
    if not (match := _KIND.fullmatch(kind)):
        raise UserError(
            f'"{kind}" is not a kind. Write it with its API version: "v1/ConfigMap", "apps/v1/Deployment".'
        )
    if not match[1] and match[3] in _GROUPS:
        raise UserError(f'"{kind}" lacks its group. Write "{_GROUPS[match[3]]}/{kind}".')
    return match[1] or "", match[2], match[3]


def unversioned(kind: str) -> tuple[str, str]:
    """The group and the bare kind, which all versions of a kind share."""
    return split_kind(kind)[::2]


def is_custom_group(group: str) -> bool:
    return "." in group and not group.endswith(".k8s.io")


def api_path(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


def guess_plural(bare_kind: str) -> str:
    """The convention that nearly every kind follows, for when there is no server to ask."""
    word = bare_kind.lower()
    if word == "endpoints":
        return word
    if word.endswith(("s", "x", "z", "ch", "sh")):
        return f"{word}es"
    return f"{word[:-1]}ies" if re.search("[^aeiou]y$", word) else f"{word}s"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where the server keeps one kind."""

    group: str
    version: str
    plural: str
    namespaced: bool
    has_status: bool = False  # Whether it has the status subresource.

    def path(self, namespace: str, name: str = "", subresource: str = "") -> str:
        path = _collection_path(self.group, self.version, namespace, self.plural)
        if name:
            path += f"/{_segment(name)}"
        return f"{path}/{_segment(subresource)}" if subresource else path


@lru_cache(maxsize=256)
def _collection_path(group: str, version: str, namespace: str, plural: str) -> str:
    where = f"/namespaces/{_segment(namespace)}" if namespace else ""
    return f"{api_path(group, version)}{where}/{plural}"


def _segment(name: str) -> str:
    if _PLAIN_NAME.fullmatch(name):
        return name
    if name in (".", "..") or "/" in name or "%" in name:
        raise UserError(f'"{name}" cannot be the name of an object.')
    return quote(name, safe=":")
