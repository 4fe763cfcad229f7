import base64
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from trimtab import ApiError, PermanentError
from trimtab.testing import Cluster, reconcile_once

from .app import (
    BACKDATE,
    LOADED,
    RESTART_FOR,
    Authority,
    AuthoritySpec,
    Certificate,
    CertificateSpec,
    operator,
)

_, AUTHORITY, CERTIFICATE, INGRESS = yaml.safe_load_all(Path(__file__).with_name("sample.yaml").read_text())
HOST = "shop.example.com"


def files_of(secret):
    return {name: base64.b64decode(data) for name, data in secret["data"].items()}


@pytest.fixture
def admin(cluster):
    """The namespace of the CA's key. The Authority "internal" grants HOST to the test's namespace."""
    with Cluster(cluster.kubeconfig) as admin, cluster.run(operator, all_namespaces=True):
        grants = {cluster.namespace: [HOST]}
        admin.apply(AUTHORITY | {"spec": {"keyNamespace": admin.namespace, "grants": grants}})
        admin.wait(Authority, "internal")
        yield admin
        admin.delete(Authority, "internal")


def certificate(name="web", hosts=(HOST,), **options):
    return Certificate(name=name, spec=CertificateSpec(authority="internal", dns_names=hosts, **options))


def issued(cluster, name="web", unlike=None):
    """The Secret's files, once its key is not that of `unlike`."""
    old_key = unlike and unlike["tls.key"]
    return files_of(cluster.wait("v1/Secret", name, lambda secret: files_of(secret)["tls.key"] != old_key))


def parsed(files):
    return x509.load_pem_x509_certificate(files["tls.crt"])


def handshake(folder, server_files, client_files, host=HOST):
    """Mutual TLS on loopback. Each side trusts only the ca.crt of its own Secret."""

    def context_for(files, protocol):
        (folder / "pair.pem").write_bytes(files["tls.key"] + files["tls.crt"])
        context = ssl.SSLContext(protocol)
        context.load_cert_chain(folder / "pair.pem")
        context.load_verify_locations(cadata=files["ca.crt"].decode())
        context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_STRICT
        return context

    server = context_for(server_files, ssl.PROTOCOL_TLS_SERVER)
    client = context_for(client_files, ssl.PROTOCOL_TLS_CLIENT)

    def greet():
        with server.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.sendall(b"hello")

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        threads.submit(greet)
        plain = socket.create_connection(listener.getsockname(), timeout=60)
        with client.wrap_socket(plain, server_hostname=host) as connection:
            return connection.recv(5)


def workload(kind, name, annotations):
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": pod},
    }


def stamp(workload):
    return workload["spec"]["template"]["metadata"]["annotations"][LOADED]


def test_the_secret_serves_mutual_tls_and_follows_the_spec_and_is_repaired(cluster, admin, tmp_path):
    cluster.apply(certificate())
    first = issued(cluster)
    assert cluster.get("v1/Secret", "web")["type"] == "kubernetes.io/tls"
    assert handshake(tmp_path, first, first) == b"hello"
    inside = f"web.{cluster.namespace}.svc"
    with pytest.raises(ssl.SSLCertVerificationError, match="Hostname mismatch"):
        handshake(tmp_path, first, first, inside)

    cluster.apply(certificate(hosts=[HOST, inside], keystore=True))
    second = issued(cluster, unlike=first)
    assert handshake(tmp_path, second, first, inside) == b"hello"
    key, leaf, roots = pkcs12.load_key_and_certificates(second["keystore.p12"], second["keystore.password"])
    assert (key.public_key(), leaf) == (parsed(second).public_key(), parsed(second))
    assert b"".join(root.public_bytes(serialization.Encoding.PEM) for root in roots) == second["ca.crt"]
    ca = files_of(admin.get("v1/Secret", "internal"))
    assert key.public_key() != parsed(ca).public_key()
    assert not any(ca["tls.key"].splitlines()[2] in content for content in second.values())

    garbage = base64.b64encode(b"garbage").decode()
    cluster.patch("v1/Secret", "web", {"data": {"tls.crt": garbage, "theirs": garbage}})
    third = issued(cluster, unlike=second)
    assert handshake(tmp_path, third, first) == b"hello"
    assert third["theirs"] == b"garbage"

    cluster.delete("v1/Secret", "web")
    fourth = issued(cluster, unlike=third)
    cluster.apply(certificate())
    assert issued(cluster, unlike=fourth).keys() == first.keys()


def test_a_short_lived_certificate_renews_by_itself(cluster, admin):
    cluster.apply(certificate(lifetime_seconds=6))
    first = issued(cluster)
    second = issued(cluster, unlike=first)
    assert parsed(second).not_valid_before_utc >= parsed(first).not_valid_before_utc + timedelta(seconds=4)
    cluster.delete(Certificate, "web")


def test_a_new_ca_reissues_all_and_restarts_once_whoever_opted_in(cluster, admin, tmp_path):
    kinds = ["Deployment", "StatefulSet", "DaemonSet"]
    for kind in kinds:
        cluster.apply(workload(kind, "web", {RESTART_FOR: "web, client"}))
    cluster.apply(workload("Deployment", "bystander", {}))
    cluster.apply(certificate("web"))
    cluster.apply(certificate("client"))
    old = {name: issued(cluster, name) for name in ("web", "client")}
    before = {kind: stamp(cluster.wait(f"apps/v1/{kind}", "web", stamp)) for kind in kinds}

    admin.delete("v1/Secret", "internal")
    new = {name: issued(cluster, name, unlike=files) for name, files in old.items()}
    assert handshake(tmp_path, new["web"], new["client"]) == b"hello"
    assert parsed(new["web"]).issuer != parsed(old["web"]).issuer
    assert handshake(tmp_path, old["web"], new["client"]) == b"hello"
    assert handshake(tmp_path, new["web"], old["client"]) == b"hello"
    for kind in kinds:
        live = cluster.wait(f"apps/v1/{kind}", "web", lambda live, kind=kind: stamp(live) != before[kind])
        # Creation, the first stamp, and one more. A Deployment also counts its controller's annotations.
        assert kind == "Deployment" or live["metadata"]["generation"] == 3
    cluster.eventually(lambda: len(stamps_rolled_out(cluster)) == 2)
    assert "annotations" not in cluster.get("apps/v1/Deployment", "bystander")["spec"]["template"]["metadata"]


def stamps_rolled_out(cluster):
    rollouts = cluster.list("apps/v1/ReplicaSet", labels="app=web")
    return [
        stamp(rollout) for rollout in rollouts if "annotations" in rollout["spec"]["template"]["metadata"]
    ]


def test_an_ingress_has_a_secret_for_as_long_as_it_is_annotated(cluster, admin, tmp_path):
    cluster.apply(INGRESS | {"metadata": INGRESS["metadata"] | {"namespace": cluster.namespace}})
    files = issued(cluster, "shop-tls")
    assert handshake(tmp_path, files, files) == b"hello"

    tls = [*INGRESS["spec"]["tls"], {"hosts": [f"*.{HOST}"], "secretName": "shop-tls"}, {"hosts": [HOST]}]
    cluster.patch("networking.k8s.io/v1/Ingress", "shop", {"spec": {"tls": tls}})
    assert handshake(tmp_path, issued(cluster, "shop-tls", unlike=files), files, f"a.{HOST}") == b"hello"
    cluster.eventually(lambda: any("spec.tls[2]" in event["message"] for event in cluster.events("shop")))

    cluster.patch("networking.k8s.io/v1/Ingress", "shop", {"metadata": {"annotations": None}})
    cluster.wait_gone(Certificate, "shop-tls")


def test_a_team_gets_neither_anothers_names_nor_a_secret_that_exists(cluster, admin, neighbour):
    for name, host in {"granted": HOST, "service": f"web.{cluster.namespace}.svc"}.items():
        neighbour.apply(certificate(name, [host]))
        neighbour.wait(Certificate, name, lambda refused: refused.conditions[0].reason == "NotGranted")
    assert neighbour.list("v1/Secret") == []

    theirs = cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "web"}})
    cluster.apply(certificate())
    cluster.wait(Certificate, "web", lambda refused: "already exists" in refused.conditions[0].message)
    assert cluster.get("v1/Secret", "web") == theirs


def test_certificates_that_were_never_issued_do_not_stop_restarts_for_the_others(cluster, admin):
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "taken"}})
    for each in (certificate("web"), certificate("taken"), certificate("refused", ["example.org"])):
        cluster.apply(each)
    issued(cluster)
    cluster.apply(workload("StatefulSet", "app", {RESTART_FOR: "web,taken,refused"}))
    before = stamp(cluster.wait("apps/v1/StatefulSet", "app", stamp))
    cluster.delete("v1/Secret", "web")
    cluster.wait("apps/v1/StatefulSet", "app", lambda live: stamp(live) != before)
    for name in ("taken", "refused"):
        cluster.eventually(lambda name=name: any(name in event["message"] for event in cluster.events("app")))


def test_a_grant_that_could_match_no_name_is_refused(cluster, admin):
    for domain in ("*.example.com", "example.com.", "Example.com"):
        with pytest.raises(ApiError, match=r"spec\.grants"):
            admin.patch(Authority, "internal", {"spec": {"grants": {"shop": [domain]}}})


def test_a_plan_is_truthful_and_shows_no_key(cluster, admin, plan):
    def web_tls(*hosts):
        spec = CERTIFICATE["spec"] | {"dnsNames": list(hosts)}
        return CERTIFICATE | {"metadata": {"name": "web-tls", "namespace": cluster.namespace}, "spec": spec}

    cluster.apply(web_tls(HOST))
    cluster.wait(Certificate, "web-tls")
    cluster.apply(workload("StatefulSet", "web", {RESTART_FOR: "web-tls"}))
    cluster.wait("apps/v1/StatefulSet", "web", stamp)
    before = issued(cluster, "web-tls")
    assert plan().changes == set()
    # Dates are in whole seconds, and those of the next certificate are to differ.
    made = parsed(before).not_valid_before_utc + BACKDATE
    cluster.eventually(lambda: datetime.now(UTC) > made + timedelta(seconds=1))

    predicted = plan(web_tls(HOST, f"www.{HOST}"))
    assert predicted.changes == {
        "update Secret/web-tls",
        "update Certificate/web-tls",
        "update StatefulSet/web",
    }
    assert issued(cluster, "web-tls") == before
    password = before["keystore.password"]
    for secret in (b"PRIVATE KEY", base64.b64encode(b"-----BEGIN P"), password, base64.b64encode(password)):
        assert secret.decode() not in predicted.output
    cluster.apply(web_tls(HOST, f"www.{HOST}"))
    predicted.comes_true(generated=["notAfter", "renewAt", LOADED])


@pytest.fixture
def offline_ca():
    """An Authority and its two Secrets, with no cluster."""
    authority = Authority(name="internal", spec=AuthoritySpec(**AUTHORITY["spec"]))
    return settled(authority)


def settled(authority, *secrets, now=None):
    """The second Secret is written once the first is there."""
    for _ in range(2):
        secrets = list(reconcile_once(operator, authority, children=secrets, now=now).children.values())
    return authority, *sorted(secrets, key=lambda secret: secret["metadata"]["name"])


def test_a_rotated_ca_is_trusted_for_a_day_and_no_longer(offline_ca, tmp_path):
    def web(ca):
        return files_of(reconcile_once(operator, certificate(), related=ca).children["Secret/web"])

    authority, _, spare = offline_ca
    rotated = settled(authority, spare)
    due = reconcile_once(operator, authority, children=rotated[1:]).desired.wake
    assert timedelta(hours=23) < due - datetime.now(UTC) <= timedelta(days=1)
    assert handshake(tmp_path, web(offline_ca), web(rotated)) == b"hello"
    later = web(settled(*rotated, now=due))
    assert handshake(tmp_path, web(rotated), later) == b"hello"
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(tmp_path, web(offline_ca), later)


def test_renewal_comes_at_two_thirds_and_not_before(offline_ca):
    secret = reconcile_once(operator, CERTIFICATE, related=offline_ca).children["Secret/web-tls"]
    due = parsed(files_of(secret)).not_valid_before_utc + BACKDATE + timedelta(days=60)

    def reconcile_at(now):
        return reconcile_once(operator, CERTIFICATE, children=[secret], related=offline_ca, now=now)

    early = reconcile_at(due - timedelta(seconds=1))
    assert (early.changes, early.desired.wake) == ([], due)
    assert reconcile_at(due).changes == ["update Secret/web-tls"]


def test_a_peer_whose_clock_is_behind_accepts_a_new_certificate(offline_ca):
    now = datetime.now(UTC)
    secret = reconcile_once(operator, CERTIFICATE, related=offline_ca, now=now).children["Secret/web-tls"]
    for each in (secret, offline_ca[1]):
        assert parsed(files_of(each)).not_valid_before_utc < now - timedelta(minutes=4)


def test_an_old_ca_asks_to_be_rotated(offline_ca):
    authority, *secrets = offline_ca
    due = reconcile_once(operator, authority, children=secrets).desired.wake
    outcome = reconcile_once(operator, authority, children=secrets, now=due)
    assert (outcome.changes, outcome.desired.conditions[0].reason) == ([], "RotationDue")


@pytest.mark.parametrize("host", [f"evil{HOST}", f"{HOST}.evil.com", "*.example.com", "*.svc", "web"])
def test_a_name_that_only_resembles_a_granted_one_is_refused(offline_ca, host):
    with pytest.raises(PermanentError, match="outside this namespace's domains"):
        reconcile_once(operator, certificate(hosts=[HOST, host]), related=offline_ca)


def test_a_name_with_no_certificate_holds_back_a_restart_only_for_a_minute(offline_ca):
    made, web = (
        datetime.now(UTC).replace(microsecond=0),
        workload("Deployment", "web", {RESTART_FOR: "a,typo"}),
    )
    first = certificate("a").model_copy(update={"created": made})
    related = [*offline_ca, first, reconcile_once(operator, first, related=offline_ca).children["Secret/a"]]
    early = reconcile_once(operator, web, related=related, now=made)
    late = reconcile_once(operator, web, related=related, now=early.desired.wake)
    assert (early.changes, early.desired.wake) == ([], made + timedelta(minutes=1))
    assert (late.changes, late.desired.events[0].reason) == (["edit Deployment/web"], "NoCertificate")


def test_a_restart_waits_for_every_certificate_that_can_be_issued(offline_ca):
    new_ca = settled(offline_ca[0])

    def secret(name, ca):
        return reconcile_once(operator, certificate(name), related=ca).children[f"Secret/{name}"]

    def changes(*related):
        web = workload("Deployment", "web", {RESTART_FOR: "a,b"})
        done = [*new_ca, certificate("a"), secret("a", new_ca)]
        return reconcile_once(operator, web, related=[*done, *related]).changes

    assert changes(certificate("b")) == []
    assert changes(certificate("b"), secret("b", offline_ca)) == []
    assert changes(certificate("b"), secret("b", new_ca)) == ["edit Deployment/web"]
    assert changes(certificate("b", ["refused.example.com"]), secret("b", offline_ca)) == [
        "edit Deployment/web"
    ]
