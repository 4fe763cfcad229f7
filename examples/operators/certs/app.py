"""An internal certificate authority: issues TLS Secrets, renews them, and restarts what uses them."""

import base64
import hashlib
import hmac
import json
import secrets
from datetime import datetime, timedelta
from typing import Annotated, Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources.core_v1 import Secret
from pydantic import Field

from trimtab import (
    Child,
    Condition,
    Context,
    Desired,
    Edit,
    Event,
    Immutable,
    Model,
    Operator,
    PermanentError,
    Resource,
)

GROUP = "examples.trimtab.dev"
AUTHORITY = f"certs.{GROUP}/authority"  # On an Ingress.
RESTART_FOR = f"certs.{GROUP}/restart-for"  # On a workload.
LOADED = f"certs.{GROUP}/loaded"  # On its pod template.
OUR_SECRETS = (Secret, "trimtab.dev/operator=certs")  # No other Secret is cached, or can be read.
DAY = 24 * 60 * 60
BACKDATE = timedelta(minutes=5)  # So that a peer whose clock is behind accepts a new certificate.
PATIENCE = timedelta(minutes=1)  # Between the Certificates of one `kubectl apply`.
OVERLAP = timedelta(days=1)  # How long a CA is still trusted after its rotation.
EXPIRY = {"Expires": "status.notAfter"}

Object = dict[str, Any]
Files = dict[str, bytes]  # A Secret's content.
Host = Annotated[str, Field(max_length=253, pattern=r"^(\*\.)?([a-z0-9-]{1,63}\.)*[a-z0-9-]{1,63}$")]
Domain = Annotated[str, Field(max_length=253, pattern=r"^([a-z0-9-]{1,63}\.)*[a-z0-9-]{1,63}$")]


class Validity(Model):
    not_after: datetime | None = None
    renew_at: datetime | None = None
    """Two thirds of the way through its life."""


class AuthoritySpec(Model):
    key_namespace: Annotated[str, Immutable()] = Field(min_length=1)
    """Where its key is kept, in a Secret of its own name. No team should have access there."""
    grants: dict[str, list[Domain]] = Field(default={})
    """For each namespace, its domains besides NAMESPACE.svc[.cluster.local]. Each covers all under it."""


class Authority(
    Resource[AuthoritySpec, Validity], group=GROUP, version="v1", scope="Cluster", columns=EXPIRY
):
    """A self-signed CA. Delete its Secret to rotate it."""


class CertificateSpec(Model):
    authority: str
    dns_names: list[Host] = Field(min_length=1, max_length=100)
    lifetime_seconds: int = Field(default=90 * DAY, ge=6, le=365 * DAY)
    keystore: bool = False
    """Adds keystore.p12 and keystore.password to the Secret."""


class Certificate(Resource[CertificateSpec, Validity], group=GROUP, version="v1", columns=EXPIRY):
    """A key and a certificate, kept in a kubernetes.io/tls Secret of the same name."""


operator = Operator("certs")


@operator.reconciler(Authority, owns=[Secret])
def keep_authority(authority: Authority, context: Context) -> Desired:
    """The next CA is made, and trusted, long before it signs. So pods need not restart all at once."""
    name, namespace, now = authority.name, authority.spec.key_namespace, context.now
    spare = files_of(context.child(Secret, f"{name}.next", namespace))
    files = files_of(context.child(Secret, name, namespace))
    files = files or (
        {key: spare[key] for key in ("tls.key", "tls.crt")} if spare else new_authority(name, now, 10)
    )
    spare = next_authority(name, spare, files["tls.crt"], now)
    children = [
        Child(tls_secret(name, namespace, files), once=True, keep=True),
        Child(tls_secret(f"{name}.next", namespace, spare), keep=True, after=[f"Secret/{name}"]),
    ]
    due = renewal_of(files)
    wake = min((at for at in (due, retired_until(spare)) if at and at > now), default=None)
    advice = f"Two thirds of its life are over. Delete the Secret {namespace}/{name} to rotate it."
    conditions = [] if now < due else [Condition("Ready", False, "RotationDue", advice)]
    return Desired(children=children, status=validity_of(files), conditions=conditions, wake=wake)


def next_authority(name: str, spare: Files, current: bytes, now: datetime) -> Files:
    """The next CA's key and certificate, and the certificates of the current and the retired ones."""
    if spare.get("tls.crt", current) == current:
        spare = spare | new_authority(name, now, 20)  # It waits for years before its own begin.
    if (before := spare.get("current.crt", current)) != current:
        retired = spare.get("retired.crt", b"") + before
        spare = spare | {"retired.crt": retired, "retired.until": (now + OVERLAP).isoformat().encode()}
    if (until := retired_until(spare)) and until <= now:
        spare = {key: data for key, data in spare.items() if not key.startswith("retired.")}
    return spare | {"current.crt": current}


def retired_until(spare: Files) -> datetime | None:
    return datetime.fromisoformat(spare["retired.until"].decode()) if "retired.until" in spare else None


@operator.reconciler(Certificate, owns=[Secret], reads=[Authority, OUR_SECRETS])
def keep_certificate(certificate: Certificate, context: Context) -> Desired:
    ca = authority_for(certificate, context)
    files = files_of(context.child(Secret, certificate.name))
    events = []
    if not is_current(certificate, files, ca, context.now):
        files = issue(certificate, ca, context.now)
        events.append(Event("Issued", f"Issued for {', '.join(certificate.spec.dns_names)}."))
    secret = tls_secret(certificate.name, certificate.namespace, ours_among(files, certificate))
    return Desired(
        children=[Child(secret, replace=True)],
        status=validity_of(files),
        events=events,
        wake=renewal_of(files),
    )


@operator.reconciler("networking.k8s.io/v1/Ingress", annotation=AUTHORITY, owns=[Certificate])
def certify_ingress(ingress: Object, context: Context) -> Desired:
    authority = ingress["metadata"]["annotations"][AUTHORITY]
    hosts: dict[str, list[str]] = {}
    events = []
    for index, entry in enumerate(ingress["spec"].get("tls", [])):
        if entry.get("secretName") and entry.get("hosts"):
            hosts.setdefault(entry["secretName"], []).extend(entry["hosts"])
        else:
            events.append(Event("Skipped", f"spec.tls[{index}] needs hosts and a secretName.", warning=True))
    certificates = [
        Certificate(name=name, spec=CertificateSpec(authority=authority, dns_names=names))
        for name, names in hosts.items()
    ]
    return Desired(children=certificates, events=events)


def restart_on_change(workload: Object, context: Context) -> Desired:
    """Stamps the pod template with its certificates. Kubernetes rolls the pods when the stamp changes."""
    metadata = workload["metadata"]
    stamp, events = hashlib.sha256(), []
    names = sorted(set(metadata["annotations"][RESTART_FOR].replace(",", " ").split()))
    found = {name: certificate for name in names if (certificate := context.get(Certificate, name))}
    if missing := [name for name in names if name not in found]:
        events.append(Event("NoCertificate", f"There is no Certificate {', '.join(missing)}.", warning=True))
        # They may be on their way. If not, the others still expire, so they must still restart it.
        latest = max((each.created or context.now for each in found.values()), default=None)
        if latest is None or context.now < latest + PATIENCE:
            return Desired(events=events, wake=latest and latest + PATIENCE)
    for name, certificate in found.items():
        files = files_of(context.get(Secret, name))
        # Wait for every one, so that a new CA costs one restart. Its Secret's change wakes this workload.
        if is_about_to_change(certificate, files, context):
            return Desired()
        if "tls.crt" not in files:
            events.append(Event("NotIssued", f'The Certificate "{name}" cannot be issued.', warning=True))
        stamp.update(files.get("tls.crt", b""))
    edit = {
        "apiVersion": "apps/v1",
        "kind": workload["kind"],
        "metadata": {"name": metadata["name"]},
        "spec": {"template": {"metadata": {"annotations": {LOADED: stamp.hexdigest()[:16]}}}},
    }
    return Desired(children=[Edit(edit)], events=events)


for kind in ("apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/DaemonSet"):
    reconciler = operator.reconciler(
        kind, annotation=RESTART_FOR, edits=[kind], reads=[Authority, Certificate, OUR_SECRETS]
    )
    reconciler(restart_on_change)


def authority_for(certificate: Certificate, context: Context) -> Files:
    """The CA's key and certificate, and `ca.crt`, if it may sign these names for this namespace."""
    name, namespace = certificate.spec.authority, certificate.namespace
    authority = context.get(Authority, name)
    home = authority.spec.key_namespace if authority else ""
    ca, spare = (files_of(context.get(Secret, each, home)) if home else {} for each in (name, f"{name}.next"))
    # In the middle of a rotation the two disagree, and a certificate from then would cost a second restart.
    if not authority or not ca or spare.get("current.crt") != ca["tls.crt"]:
        raise PermanentError(f'The Authority "{name}" is missing, or has no key yet.', reason="NoAuthority")
    domains = [f"{namespace}.svc", f"{namespace}.svc.cluster.local"]
    domains += authority.spec.grants.get(namespace, [])
    for host in certificate.spec.dns_names:
        if not any(f".{host}".endswith(f".{domain}") for domain in domains):
            raise PermanentError(
                f"{host} is outside this namespace's domains: {', '.join(domains)}.", reason="NotGranted"
            )
    return ca | {"ca.crt": ca["tls.crt"] + spare["tls.crt"] + spare.get("retired.crt", b"")}


def is_current(certificate: Certificate, files: Files, ca: Files, now: datetime) -> bool:
    # The seal comes first, so that nothing which a team put in the Secret is ever parsed.
    sealed = hmac.compare_digest(files.get("seal", b""), seal(certificate, files, ca))
    return sealed and now < renewal_of(files)


def is_about_to_change(certificate: Certificate, files: Files, context: Context) -> bool:
    """One that cannot be issued is not, or it would hold back a workload's others until they expired."""
    if not files and any(each.reason == "ReconcileError" for each in certificate.conditions):
        return False  # Such as when somebody else's Secret has its name.
    try:
        return not is_current(certificate, files, authority_for(certificate, context), context.now)
    except PermanentError:
        return False


def seal(certificate: Certificate, files: Files, ca: Files) -> bytes:
    """Differs as soon as the spec, the Secret or the CA does. Only the holder of the CA's key can make it."""
    spec = certificate.spec.model_dump(exclude_defaults=True)
    content = {name: data.hex() for name, data in ours_among(files, certificate).items() if name != "seal"}
    message = json.dumps([spec, content], sort_keys=True).encode()
    return hmac.new(ca["tls.key"] + ca["ca.crt"], message, "sha256").hexdigest().encode()


def ours_among(files: Files, certificate: Certificate) -> Files:
    """Whatever else somebody adds to the Secret is theirs."""
    keystore = ["keystore.p12", "keystore.password"] if certificate.spec.keystore else []
    return {name: files.get(name, b"") for name in ["tls.key", "tls.crt", "ca.crt", "seal", *keystore]}


def new_authority(name: str, now: datetime, years: int) -> Files:
    key = ec.generate_private_key(ec.SECP256R1())
    # The suffix tells it from the CA that it replaces, where a client trusts both.
    common_name = f"{name[:50]} {secrets.token_hex(4)}"
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    draft = draft_for(key, now, years * 365 * DAY, is_ca=True).subject_name(subject).issuer_name(subject)
    return as_pem(key, draft.sign(key, hashes.SHA256()))


def issue(certificate: Certificate, ca: Files, now: datetime) -> Files:
    spec, key = certificate.spec, ec.generate_private_key(ec.SECP256R1())
    issuer = x509.load_pem_x509_certificate(ca["tls.crt"])
    issuer_key = serialization.load_pem_private_key(ca["tls.key"], password=None)
    assert isinstance(issuer_key, ec.EllipticCurvePrivateKey)
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    signed = (
        draft_for(key, now, spec.lifetime_seconds, is_ca=False)
        .subject_name(x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, certificate.namespace)]))
        .issuer_name(issuer.subject)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, spec.dns_names)), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False)
        .sign(issuer_key, hashes.SHA256())
    )
    files = as_pem(key, signed) | {"ca.crt": ca["ca.crt"]}
    if spec.keystore:
        files["keystore.password"] = secrets.token_urlsafe().encode()
        lock = serialization.BestAvailableEncryption(files["keystore.password"])
        trusted = x509.load_pem_x509_certificates(ca["ca.crt"])
        files["keystore.p12"] = pkcs12.serialize_key_and_certificates(b"tls", key, signed, trusted, lock)
    return files | {"seal": seal(certificate, files, ca)}


def draft_for(
    key: ec.EllipticCurvePrivateKey, now: datetime, seconds: int, *, is_ca: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(now + timedelta(seconds=seconds))
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(usage, critical=True)
    )


def as_pem(key: ec.EllipticCurvePrivateKey, signed: x509.Certificate) -> Files:
    return {
        "tls.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()),
        "tls.crt": signed.public_bytes(Encoding.PEM),
    }


def renewal_of(files: Files) -> datetime:
    signed = x509.load_pem_x509_certificate(files["tls.crt"])
    lifetime = signed.not_valid_after_utc - signed.not_valid_before_utc - BACKDATE
    return signed.not_valid_after_utc - lifetime / 3


def validity_of(files: Files) -> Validity:
    not_after = x509.load_pem_x509_certificate(files["tls.crt"]).not_valid_after_utc
    return Validity(not_after=not_after, renew_at=renewal_of(files))


def files_of(secret: Secret | None) -> Files:
    return {name: base64.b64decode(data) for name, data in ((secret and secret.data) or {}).items()}


def tls_secret(name: str, namespace: str, files: Files) -> Secret:
    data = {key: base64.b64encode(content).decode() for key, content in files.items()}
    return Secret(metadata=ObjectMeta(name=name, namespace=namespace), type="kubernetes.io/tls", data=data)
