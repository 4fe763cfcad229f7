"""The certificates that the replicas of one copy share, and the bundles that trust them.

Each has an authority of its own, whose key is thrown away. A bundle loses an authority only when it expires,
so no replica, however far behind, can make the API server distrust another.
"""

import base64
import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from trimtab.errors import UserError
from trimtab.kube.certificates import issue
from trimtab.kube.client import Client
from trimtab.kube.errors import ApiError
from trimtab.kube.tls import server_context
from trimtab.operator.serving.installation import Service

_KEY = "certificates.json"

log = logging.getLogger("trimtab")


class Certificate(msgspec.Struct, frozen=True):
    hosts: tuple[str, ...]
    expires: datetime
    authority: str
    certificate: str
    key: str


class _CertificateFile(msgspec.Struct):
    version: int
    certificates: list[Any]


class CertificateSet:
    def __init__(self, hosts: Sequence[str], lifetime: timedelta) -> None:
        self.certificates: list[Certificate] = []  # Oldest first.
        self._hosts = tuple(hosts)
        self._lifetime = lifetime

    def renew(self) -> None:
        self.certificates = self._renewed(self.certificates)

    async def share(self, client: Client, service: Service) -> None:
        """Loads the certificates from the Secret, and adds a new one there if it is time to renew."""
        while True:
            secret = await client.get("v1/Secret", service.secret, service.namespace)
            if secret is None:
                raise missing(f"Secret {service.namespace}/{service.secret}")
            stored = _read(secret.get("data", {}).get(_KEY, ""))
            if (renewed := self._renewed(stored)) != stored:
                content = base64.b64encode(msgspec.json.encode(_CertificateFile(1, renewed))).decode()
                version = secret["metadata"]["resourceVersion"]
                patch = {"metadata": {"resourceVersion": version}, "data": {_KEY: content}}
                try:
                    await client.patch("v1/Secret", service.secret, patch, service.namespace)
                except ApiError as error:
                    if error.code == 409:  # Another replica was quicker.
                        continue
                    raise
                log.info(
                    "The Secret %s has a certificate until %s", service.secret, renewed[-1].expires.date()
                )
            self.certificates = renewed
            return

    def _renewed(self, certificates: list[Certificate]) -> list[Certificate]:
        now = datetime.now(UTC)
        usable = [each for each in certificates if each.expires > now and each.hosts == self._hosts]
        if usable and usable[-1].expires - now > self._lifetime / 3:
            return usable
        authority = issue(f"trimtab {now:%Y-%m-%d %H:%M:%S.%f}", lifetime=self._lifetime)
        pair = issue("trimtab", authority, self._hosts, lifetime=self._lifetime)
        pems = (pem.decode() for pem in (authority.certificate_pem, pair.certificate_pem, pair.key_pem))
        return [*usable, Certificate(self._hosts, authority.certificate.not_valid_after_utc, *pems)]


def missing(what: str) -> UserError:
    return UserError(f"The {what} does not exist. Apply what `trimtab operator manifests` prints.")


def bundle(registered: str, authorities: Sequence[str]) -> str:
    """A `caBundle` with these authorities, and those of the registered one that have not expired."""
    try:
        earlier = x509.load_pem_x509_certificates(base64.b64decode(registered))
    except ValueError:
        earlier = []
    now = datetime.now(UTC)
    current = [each for each in earlier if each.not_valid_after_utc > now]
    pems = dict.fromkeys([*(each.public_bytes(Encoding.PEM).decode() for each in current), *authorities])
    return base64.b64encode("".join(pems).encode()).decode()


def _read(encoded: str) -> list[Certificate]:
    """Returns no certificates if the data is damaged, so that new ones are made."""
    try:
        stored = msgspec.json.decode(base64.b64decode(encoded), type=_CertificateFile)
        if stored.version > 1:
            raise UserError(
                "A newer trimtab wrote the certificates in this operator's Secret. Upgrade, or empty it."
            )
        certificates = msgspec.convert(stored.certificates, list[Certificate])
        for each in certificates:
            server_context(each.certificate.encode(), each.key.encode())
    except (ValueError, OSError, msgspec.DecodeError):
        return []
    return certificates
