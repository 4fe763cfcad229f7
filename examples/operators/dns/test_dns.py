import base64
import secrets
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import dns.query
import dns.rcode
import dns.tsig
import dns.update
import dns.zone
import pytest
import yaml

from trimtab import ApiError
from trimtab.testing import reconcile_once

from .app import KEYS, Record, RecordSpec, Zone, operator

ZONE, RECORD = yaml.safe_load_all(Path(__file__).with_name("sample.yaml").read_text())
KNOT_CONF = """
server:
  listen: 127.0.0.1@{port}
  rundir: {folder}
database:
  storage: {folder}
key:
  - id: trimtab
    algorithm: hmac-sha256
    secret: {secret}
acl:
  - id: operator
    key: trimtab
    action: [update, transfer]
zone:
  - domain: example.test
    file: {folder}/zone
    acl: operator
"""
# The wildcards answer queries for names that nobody has, and for marks that do not exist.
ZONE_FILE = """
@           300 SOA   ns hostmaster 1 3600 600 86400 60
@           300 NS    ns
ns          300 A     127.0.0.1
*.shop      300 A     192.0.2.99
*.shop      300 TXT   "wild"
old.shop    300 A     192.0.2.98
alias.shop  300 CNAME ns
"""


class Knot:
    """A real DNS server on loopback."""

    def __init__(self, program, folder, port):
        self.port, self.secret = port, base64.b64encode(secrets.token_bytes(32)).decode()
        self._key = dns.tsig.Key("trimtab", self.secret)
        self._command = [program, "--config", folder / "knot.conf"]
        (folder / "knot.conf").write_text(KNOT_CONF.format(port=port, folder=folder, secret=self.secret))
        (folder / "zone").write_text(ZONE_FILE)

    def start(self, cluster):
        def answers():
            assert self._process.poll() is None
            with suppress(OSError, dns.query.TransferError):
                return self.serial()

        self._process = subprocess.Popen(self._command)
        cluster.eventually(answers)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def records(self):
        """The whole zone but its SOA, as lines."""
        return {line for line in self._transfer().to_text().splitlines() if " SOA " not in line}

    def at(self, name):
        return {line.partition(" ")[2] for line in self.records() if line.startswith(f"{name} ")}

    def serial(self):
        return self._transfer().get_soa().serial

    def by_hand(self, verb, *arguments):
        update = dns.update.UpdateMessage("example.test", keyring=self._key)
        getattr(update, verb)(*arguments)
        assert dns.query.tcp(update, "127.0.0.1", 60, self.port).rcode() == dns.rcode.NOERROR

    def _transfer(self):
        return dns.zone.from_xfr(
            dns.query.xfr("127.0.0.1", "example.test", port=self.port, keyring=self._key)
        )


@pytest.fixture
def knot(installed, cluster, free_port):
    program = installed("knotd", "sudo apt-get install --no-install-recommends knot")
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for Knot's control socket.
        server = Knot(program, Path(folder), free_port)
        try:
            server.start(cluster)
            yield server
        finally:
            server.stop()


@pytest.fixture
def running(cluster, knot):
    """The operator, and the Zone "example", which grants shop.example.test to the test's namespace."""
    running = cluster.run(operator, all_namespaces=True)
    cluster.apply(key_secret(knot.secret))
    cluster.apply(zone(cluster, knot))
    cluster.wait(Zone, "example")
    yield running
    # Finalizers need the operator and the server.
    running.stop()
    with cluster.run(operator, all_namespaces=True):
        for left in cluster.list(Record):
            cluster.delete(Record, left.name)
        cluster.delete(Zone, "example")
        cluster.wait_gone(Zone, "example")


def zone(cluster, knot):
    key = ZONE["spec"]["key"] | {"secretNamespace": cluster.namespace}
    grants = {cluster.namespace: ["shop.example.test"]}
    return ZONE | {
        "spec": ZONE["spec"] | {"port": knot.port, "key": key, "grants": grants, "checkSeconds": 1}
    }


def key_secret(secret):
    metadata = {"name": "dns-key", "labels": {KEYS[1]: ""}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"secret": secret}}


def record(name="www", host=None, **changes):
    spec = RECORD["spec"] | {"host": f"{host or name}.shop.example.test"} | changes
    return Record(name=name, spec=RecordSpec(**spec))


def problem(cluster, name, reason, kind=Record):
    return cluster.wait(kind, name, lambda live: live.conditions[0].reason == reason).conditions[0].message


def remove(cluster, *names):
    for name in names:
        cluster.delete(Record, name)
        cluster.wait_gone(Record, name)


def test_a_record_is_created_changed_repaired_and_cleaned_up(cluster, knot, running):
    before = knot.records()
    cluster.apply(record())
    cluster.wait(Record, "www")
    assert knot.at("www.shop") == {"300 IN A 192.0.2.10", "300 IN A 192.0.2.11"}

    cluster.apply(record(values=["192.0.2.12"], ttl=60))
    cluster.wait(Record, "www")
    assert knot.at("www.shop") == {"60 IN A 192.0.2.12"}

    for drift in (("add", 60, "A", "192.0.2.66"), ("replace", 5, "A", "192.0.2.12"), ("delete", "A")):
        knot.by_hand(drift[0], "www.shop", *drift[1:])
        cluster.eventually(lambda: knot.at("www.shop") == {"60 IN A 192.0.2.12"})

    with pytest.raises(ApiError, match="immutable"):
        cluster.apply(record(host="moved"))
    knot.by_hand("add", "www.shop", 300, "TXT", "theirs")
    remove(cluster, "www")
    assert knot.records() == before | {'www.shop 300 IN TXT "theirs"'}


def test_each_type_is_served_and_a_bad_value_is_named(cluster, knot, running):
    text = 'v=spf1 "x"; ' + "y" * 250
    cases = {
        "six": ("AAAA", "2001:db8::1", "2001:db8::1"),
        "*.wild": ("CNAME", "example.com", "example.com."),
        "mail": ("MX", "10 mx.example.com", "10 mx.example.com."),
        "_sip._tcp": ("SRV", "0 5 5060 sip.example.com.", "0 5 5060 sip.example.com."),
        "note": ("TXT", text, f'"v=spf1 \\"x\\"; {"y" * 243}" "{"y" * 7}"'),
    }
    for host, (kind, value, served) in cases.items():
        cluster.apply(record(kind.lower(), host, type=kind, values=[value]))
        cluster.wait(Record, kind.lower())
        assert knot.at(f"{host}.shop") == {f"300 IN {kind} {served}"}
    cluster.apply(record(values=["192.0.2"]))
    assert '"192.0.2" does not fit the type A' in problem(cluster, "www", "InvalidSpec")
    cluster.apply(Record(name="short", spec=RecordSpec(**RECORD["spec"] | {"host": "www"})))
    assert "not a full name in the zone example.test" in problem(cluster, "short", "InvalidSpec")
    with pytest.raises(ApiError, match=r"spec\.grants"):
        cluster.patch(Zone, "example", {"spec": {"grants": {"shop": ["*.example.test"]}}})


def test_others_records_are_left_alone(cluster, neighbour, knot, running):
    cluster.apply(record())
    cluster.wait(Record, "www")
    before = knot.records()

    neighbour.apply(record(values=["192.0.2.66"]))
    problem(neighbour, "www", "NotGranted")
    cluster.apply(
        Record(name="lookalike", spec=RecordSpec(**RECORD["spec"] | {"host": "myshop.example.test"}))
    )
    problem(cluster, "lookalike", "NotGranted")
    with pytest.raises(ApiError, match="reserved for marks"):
        cluster.apply(record("forged", "_trimtab-a.old", type="TXT"))

    # Even where two teams are granted one domain, the first keeps its record.
    cluster.patch(Zone, "example", {"spec": {"grants": {neighbour.namespace: ["shop.example.test"]}}})
    problem(neighbour, "www", "Conflict")
    clashes = [record("old"), record("alias"), record("cname", "old", type="CNAME", values=["example.com"])]
    for clash in clashes:
        cluster.apply(clash)
        problem(cluster, clash.name, "Conflict")
    remove(neighbour, "www")
    remove(cluster, *(clash.name for clash in clashes))
    assert knot.records() == before

    cluster.apply(record("old"))
    problem(cluster, "old", "Conflict")
    knot.by_hand("delete", "old.shop")
    cluster.wait(Record, "old")


def test_a_cname_that_took_a_records_place_is_reported_and_stays(cluster, knot, running):
    cluster.apply(record())
    cluster.wait(Record, "www")
    running.stop()
    knot.by_hand("delete", "www.shop", "A")
    knot.by_hand("add", "www.shop", 300, "CNAME", "ns")
    with cluster.run(operator, all_namespaces=True):
        assert "Is a CNAME or a delegation in the way?" in problem(cluster, "www", "EffectFailed")
        remove(cluster, "www")
    assert knot.at("www.shop") == {"300 IN CNAME ns"}


def test_a_name_taken_between_looking_and_writing_is_not_overwritten(cluster, knot):
    web, secret = record(), key_secret(knot.secret)
    web.namespace = cluster.namespace
    [create] = reconcile_once(operator, web, related=[zone(cluster, knot), secret]).desired.effects
    knot.by_hand("add", "www.shop", 300, "A", "192.0.2.66")
    with pytest.raises(ConnectionError, match="YXRRSET"):
        create.run()
    assert knot.at("www.shop") == {"300 IN A 192.0.2.66"}


def test_a_delete_waits_for_a_server_that_is_down_and_the_zone_waits_for_it(cluster, knot, running):
    before = knot.records()
    cluster.apply(record())
    cluster.wait(Record, "www")
    knot.stop()
    cluster.delete(Record, "www")
    cluster.delete(Zone, "example")
    assert f"The DNS server 127.0.0.1:{knot.port}" in problem(cluster, "www", "ReconcileError")
    problem(cluster, "example", "InUse", Zone)

    running.stop()
    knot.start(cluster)
    assert knot.at("www.shop")
    with cluster.run(operator, all_namespaces=True):
        cluster.wait_gone(Record, "www")
        cluster.wait_gone(Zone, "example")
    assert knot.records() == before


def test_a_wrong_or_unlabelled_key_shows_on_the_zone(cluster, knot, running):
    cluster.apply(key_secret(base64.b64encode(b"wrong").decode()))
    assert "signature" in problem(cluster, "example", "ReconcileError", Zone)
    cluster.apply(key_secret(""))
    problem(cluster, "example", "NoKey", Zone)
    cluster.apply(key_secret(f"hmac-sha256:trimtab:{knot.secret}"))
    assert "only the key, in base64" in problem(cluster, "example", "BadKey", Zone)
    cluster.patch("v1/Secret", "dns-key", {"metadata": {"labels": None}})
    problem(cluster, "example", "NoKey", Zone)
    cluster.apply(key_secret(knot.secret + "\r\n"))  # As from a file.
    cluster.wait(Zone, "example")


def test_a_plan_is_truthful_and_leaves_the_server_alone(cluster, knot, running, plan):
    def manifest(name, address):
        spec = RECORD["spec"] | {"host": f"{name}.shop.example.test", "values": [address]}
        return RECORD | {"metadata": {"name": name, "namespace": cluster.namespace}, "spec": spec}

    cluster.apply(manifest("www", "192.0.2.1"))
    cluster.wait(Record, "www")
    before = knot.serial(), knot.records()
    settled = plan()
    assert (settled.changes, settled.effects) == (set(), [])

    edits = [manifest("www", "192.0.2.2"), manifest("api", "192.0.2.3"), manifest("old", "192.0.2.4")]
    predicted = plan(*edits)
    assert predicted.effects == [
        "update A www.shop.example.test: 192.0.2.2 (TTL 300)",
        "create A api.shop.example.test: 192.0.2.3 (TTL 300)",
    ]
    assert "Conflict" in predicted.output
    assert knot.secret not in settled.output + predicted.output
    assert (knot.serial(), knot.records()) == before
    for edit in edits:
        cluster.apply(edit)
    predicted.comes_true()
    cluster.wait(Record, "www")
    assert knot.records() - before[1] == {
        "www.shop 300 IN A 192.0.2.2",
        "api.shop 300 IN A 192.0.2.3",
        f'_trimtab-a.api.shop 300 IN TXT "v1 default/{cluster.namespace}/api"',
    }
