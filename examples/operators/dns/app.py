"""Keeps records in a DNS server outside the cluster, by dynamic update (RFC 2136)."""

import base64
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal

import dns.exception
import dns.message
import dns.name
import dns.query
import dns.rcode
import dns.rdata
import dns.rdataset
import dns.tsig
import dns.update
from dns.rdataclass import IN
from dns.rdatatype import TXT
from dns.rdtypes.ANY.TXT import TXT as Text
from pydantic import Field

from trimtab import (
    Condition,
    Context,
    Desired,
    Effect,
    Event,
    Immutable,
    Model,
    Operator,
    PermanentError,
    Resource,
    Rule,
)

GROUP = "examples.trimtab.dev"
KEYS = ("v1/Secret", f"dns.{GROUP}/key")  # Only Secrets with this label are cached, or can be read.
MARK = "_trimtab-"
TIMEOUT = 5  # Seconds. A reconcile has no limit of its own.

# 230 leaves room for the mark.
Name = Annotated[str, Field(max_length=230, pattern=r"^(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9-]{1,63}$")]
Domain = Annotated[str, Field(max_length=230, pattern=r"^([a-z0-9_-]{1,63}\.)*[a-z0-9-]{1,63}$")]
Value = Annotated[str, Field(max_length=2048, pattern=r"^[^\r\n]+$")]


class Key(Model):
    name: Name
    """What the server calls this TSIG key, which is of type hmac-sha256."""
    secret_namespace: str
    secret_name: str
    """It has the label dns.examples.trimtab.dev/key, and under "secret" the key as the server has it."""


class ZoneSpec(Model):
    domain: Annotated[Domain, Immutable()]
    server: str
    """The host name or address of its primary server."""
    port: int = Field(default=53, ge=1, le=65535)
    key: Key
    grants: dict[str, list[Domain]] = Field(default={})
    """For each namespace, the domains in which it may have records. Each covers all under it."""
    cluster: Annotated[str, Immutable()] = Field(default="default", max_length=63)
    """Tells this cluster's records from those of others that write to the zone."""
    check_seconds: int = Field(default=300, ge=1)
    """How often each record is compared with the server."""


class Zone(
    Resource[ZoneSpec, Model], group=GROUP, version="v1", scope="Cluster", columns={"Domain": "spec.domain"}
):
    """A DNS zone, how to update it, and who may."""


class RecordSpec(Model):
    # With these three fixed, the cleanup knows where the record is without any stored state.
    zone: Annotated[str, Immutable()]
    host: Annotated[Name, Immutable(), Rule(f"!self.startsWith('{MARK}')", "is reserved for marks")]
    """The full name, with no final dot."""
    type: Annotated[Literal["A", "AAAA", "CNAME", "MX", "SRV", "TXT"], Immutable()] = "A"
    values: list[Value] = Field(min_length=1, max_length=20)
    """As in a zone file, but names are always full, and a TXT value is plain text."""
    ttl: int = Field(default=300, ge=0, le=604800)


class Record(
    Resource[RecordSpec, Model], group=GROUP, version="v1", columns={"Host": "spec.host", "Type": "spec.type"}
):
    """All the DNS records of one name and type."""


operator = Operator("dns")


@operator.reconciler(Record, reads=[Zone, KEYS])
def reconcile(record: Record, context: Context) -> Desired:
    spec, wanted = record.spec, parse(record.spec)
    zone = zone_of(record, context)
    if not is_under(spec.host, zone.spec.domain):
        problem = f"spec.host: {spec.host} is not a full name in the zone {zone.spec.domain}."
        raise PermanentError(problem, reason="InvalidSpec")
    domains = zone.spec.grants.get(record.namespace, [])
    if not any(is_under(spec.host, domain) for domain in domains):
        raise PermanentError(
            f"{spec.host} is outside this namespace's domains: {', '.join(domains) or 'it has none'}.",
            reason="NotGranted",
        )
    # Look first, and return an effect only for a difference. Then a plan lists just what would change.
    slot = Slot(connect(zone, context), record)
    again = timedelta(seconds=zone.spec.check_seconds)  # A DNS server cannot be watched.
    if slot.is_ours():
        if slot.holds(wanted):
            return Desired(wake=again)
        verb, write = "update", slot.update
    elif slot.is_free():
        verb, write = "create", slot.create
    else:
        taken = Condition("Ready", False, "Conflict", f"{slot} would clash with somebody else's record.")
        return Desired(conditions=[taken], wake=again)
    change = f"{verb} {slot}: {', '.join(spec.values)} (TTL {spec.ttl})"
    effect = Effect(change, lambda: write(wanted))
    return Desired(effects=[effect], events=[Event("Written", change)], wake=again)


@operator.cleanup(Record)
def cleanup(record: Record, context: Context) -> Desired | None:
    slot = Slot(connect(zone_of(record, context), context), record)
    return Desired(effects=[Effect(f"delete {slot}", slot.delete)]) if slot.is_ours() else None


@operator.reconciler(Zone, reads=[Record, KEYS])
def check_zone(zone: Zone, context: Context) -> Desired:
    server = connect(zone, context)
    server.send(server.new_update())  # An empty one, which tries the address, the zone and the key.
    return Desired(wake=timedelta(seconds=zone.spec.check_seconds))


@operator.cleanup(Zone)
def outlive_records(zone: Zone, context: Context) -> Desired | None:
    """Their cleanups need it."""
    users = [record for record in context.list(Record, "*") if record.spec.zone == zone.name]
    if not users:
        return None
    in_use = Condition("Ready", False, "InUse", f"The Record {users[0].namespace}/{users[0].name} is left.")
    return Desired(conditions=[in_use], wake=timedelta(hours=1))  # A Record's going wakes it sooner.


def is_under(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")


def zone_of(record: Record, context: Context) -> Zone:
    if zone := context.get(Zone, record.spec.zone):
        return zone
    raise PermanentError(f'There is no Zone "{record.spec.zone}".', reason="NoZone")


def parse(spec: RecordSpec) -> dns.rdataset.Rdataset:
    if spec.type == "CNAME" and len(spec.values) > 1:
        raise PermanentError("spec.values: a CNAME has only one value.", reason="InvalidSpec")
    items: list[dns.rdata.Rdata] = []
    for value in spec.values:
        try:
            if spec.type == "TXT":
                items.append(as_text(value))
            else:
                items.append(dns.rdata.from_text(IN, spec.type, value, dns.name.root, relativize=False))
        except dns.exception.DNSException as error:
            problem = f'spec.values: "{value}" does not fit the type {spec.type}: {error}'
            raise PermanentError(problem, reason="InvalidSpec") from None
    return dns.rdataset.from_rdata_list(spec.ttl, items)


def as_text(text: str) -> Text:
    data = text.encode()
    return Text(IN, TXT, [data[start : start + 255] for start in range(0, len(data), 255)])


@dataclass
class Server:
    zone: ZoneSpec
    key: dns.tsig.Key

    def new_update(self) -> dns.update.UpdateMessage:
        return dns.update.UpdateMessage(self.zone.domain)

    def send(self, message: dns.message.Message, *expected: dns.rcode.Rcode) -> dns.message.Message:
        """Raises unless the answer's code is NOERROR or expected. trimtab reports that, and tries again."""
        host, port = self.zone.server, self.zone.port
        message.use_tsig(self.key)
        try:
            address = str(socket.getaddrinfo(host, port)[0][4][0])
            answer = dns.query.tcp(message, address, TIMEOUT, port)
        except (OSError, EOFError, dns.exception.DNSException) as error:
            raise ConnectionError(f"The DNS server {host}:{port}: {error}") from None
        if answer.rcode() not in (dns.rcode.NOERROR, *expected):
            raise ConnectionError(f"The DNS server {host}:{port} said {dns.rcode.to_text(answer.rcode())}.")
        return answer

    def agrees(self, prerequisites: dns.update.UpdateMessage) -> bool:
        """An update with only prerequisites changes nothing. Unlike a query, it sees through wildcards."""
        answer = self.send(prerequisites, dns.rcode.NXRRSET, dns.rcode.YXRRSET, dns.rcode.YXDOMAIN)
        return answer.rcode() == dns.rcode.NOERROR


def connect(zone: Zone, context: Context) -> Server:
    key = zone.spec.key
    secret = context.get("v1/Secret", key.secret_name, key.secret_namespace) or {}
    place = f"{key.secret_namespace}/{key.secret_name}"
    if not secret.get("data", {}).get("secret"):
        raise PermanentError(f'No Secret {place} has the label {KEYS[1]} and a "secret".', reason="NoKey")
    text = base64.b64decode(secret["data"]["secret"]).strip()
    try:
        return Server(zone.spec, dns.tsig.Key(key.name, base64.b64decode(text, validate=True)))
    except ValueError:
        problem = f"The Secret {place} must hold only the key, in base64, as the server's configuration does."
        raise PermanentError(problem, reason="BadKey") from None


class Slot:
    """One name and type in a zone. A TXT record beside it, the mark, says whose it is.

    Each write names the mark as a prerequisite. So the server itself refuses to touch what is not ours,
    even if that changed after we looked.
    """

    def __init__(self, server: Server, record: Record) -> None:
        self.server, self.type = server, record.spec.type
        self.name = dns.name.from_text(record.spec.host)
        self.mark = dns.name.from_text(f"{MARK}{self.type.lower()}", self.name)
        self.owner = as_text(f"v1 {server.zone.cluster}/{record.namespace}/{record.name}")

    def __str__(self) -> str:
        return f"{self.type} {self.name.to_text(omit_final_dot=True)}"

    def is_ours(self) -> bool:
        return self.server.agrees(self._if_ours())

    def is_free(self) -> bool:
        return self.server.agrees(self._if_free())

    def holds(self, wanted: dns.rdataset.Rdataset) -> bool:
        answer = self.server.send(dns.message.make_query(self.name, self.type), dns.rcode.NXDOMAIN)
        found = answer.get_rrset(answer.answer, self.name, IN, wanted.rdtype)
        return found is not None and set(found) == set(wanted) and found.ttl == wanted.ttl

    def create(self, wanted: dns.rdataset.Rdataset) -> None:
        update = self._if_free()
        update.add(self.mark, 300, self.owner)
        self._write(update, wanted)

    def update(self, wanted: dns.rdataset.Rdataset) -> None:
        self._write(self._if_ours(), wanted)

    def delete(self) -> None:
        update = self._if_ours()
        update.delete(self.name, self.type)
        update.delete(self.mark, "TXT")
        self.server.send(update)

    def _write(self, update: dns.update.UpdateMessage, wanted: dns.rdataset.Rdataset) -> None:
        update.replace(self.name, wanted)
        self.server.send(update)
        if not self.holds(wanted):  # RFC 2136 has a server drop some updates silently.
            raise LookupError("The server does not serve it. Is a CNAME or a delegation in the way?")

    def _if_ours(self) -> dns.update.UpdateMessage:
        update = self.server.new_update()
        update.present(self.mark, self.owner)
        return update

    def _if_free(self) -> dns.update.UpdateMessage:
        update = self.server.new_update()
        update.absent(self.mark, "TXT")
        if self.type == "CNAME":  # It can share its name with nothing.
            update.absent(self.name)
        else:
            update.absent(self.name, self.type)
            update.absent(self.name, "CNAME")
        return update
