import asyncio
import base64
import json
import socket
import ssl
import sys
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from kube.faults import edited_kubeconfig, gated_plugin
from kube.samples import account, manifest
from kube.serving import as_client

from trimtab import ApiError, Client
from trimtab.errors import UserError
from trimtab.kube import credentials, kubeconfig, transport
from trimtab.kube.certificates import KeyPair, issue
from trimtab.kube.tls import client_context

REVIEW = manifest("authentication.k8s.io/v1/SelfSubjectReview", "me")


async def whoami(client):
    review = await client.create(REVIEW)
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


def users_seen(path, *steps):
    """Who one client is, at first and after each step."""

    async def ask():
        async with Client(path) as client:
            seen = [await whoami(client)]
            for step in steps:
                step(client)
                seen.append(await whoami(client))
            return seen

    return asyncio.run(ask())


@pytest.fixture
def config(control_plane, tmp_path):
    return lambda **changes: edited_kubeconfig(control_plane.kubeconfig, tmp_path / "config", **changes)


@pytest.fixture
def admin_token(control_plane):
    return yaml.safe_load(control_plane.kubeconfig.read_text())["users"][0]["user"]["token"]


def plugin(tmp_path, version, *grants):
    """Gives each grant in turn, and keeps what it was told."""
    (tmp_path / "grants").write_text(json.dumps(grants))
    (tmp_path / "plugin.py").write_text(
        "import json, os, pathlib\n"
        "folder = pathlib.Path(os.environ['FOLDER'])\n"
        "grant, *rest = json.loads((folder / 'grants').read_text())\n"
        "(folder / 'grants').write_text(json.dumps(rest or [grant]))\n"
        "(folder / 'info').write_text(os.environ['KUBERNETES_EXEC_INFO'])\n"
        "print(json.dumps({'status': grant}))\n"
    )
    return {
        "exec": {
            "apiVersion": f"client.authentication.k8s.io/{version}",
            "command": sys.executable,
            "args": [str(tmp_path / "plugin.py")],
            "env": [{"name": "FOLDER", "value": str(tmp_path)}],
            "provideClusterInfo": True,
        }
    }


def test_certificate_data_wins_over_paths_and_a_plugin(control_plane, config):
    pair = issue("carol", control_plane._authority)
    user = {
        "client-certificate-data": base64.b64encode(pair.certificate_pem).decode(),
        "client-key-data": base64.b64encode(pair.key_pem).decode(),
        "client-certificate": "missing.crt",
        "client-key": "missing.key",
        "exec": {"command": "never-run"},
    }
    assert users_seen(config(user=user, cluster={"certificate-authority": "missing.crt"})) == ["carol"]


def test_a_token_file_wins_over_a_token_and_is_reread(cluster, config, admin_token, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    token, other = tmp_path / "token", account(cluster, "robot", [])()
    token.write_text(f"{admin_token}\n")
    path = config(user={"token": "wrong", "tokenFile": "token"})
    assert users_seen(path, lambda _: token.write_text(other)) == ["admin", "robot"]


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_a_plugin_is_rerun_on_401_and_told_of_the_cluster(config, admin_token, tmp_path, version):
    user = plugin(
        tmp_path, version, {"token": "revoked"}, {"token": admin_token}, {"token": "never asked for"}
    )
    assert users_seen(config(user=user), lambda _: None) == ["admin", "admin"]
    info = json.loads((tmp_path / "info").read_text())
    assert info["apiVersion"].endswith(version)
    assert info["spec"]["cluster"]["server"].startswith("https://127.0.0.1")


def test_a_plugin_is_rerun_at_expiry_and_may_give_a_certificate(control_plane, config, admin_token, tmp_path):
    pair = issue("carol", control_plane._authority)
    certificate = {
        "clientCertificateData": pair.certificate_pem.decode(),
        "clientKeyData": pair.key_pem.decode(),
    }
    user = plugin(
        tmp_path, "v1", {"token": admin_token, "expirationTimestamp": "2020-01-01T00:00:00Z"}, certificate
    )
    assert users_seen(config(user=user), lambda _: None)[-1] == "carol"


def test_a_plugin_outlives_a_request_that_gave_up_and_is_rerun_behind_later_ones(
    config, admin_token, tmp_path
):
    soon = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    user = gated_plugin(tmp_path, {"token": admin_token, "expirationTimestamp": soon})
    runs, gate = tmp_path / "runs", tmp_path / "gate"

    async def until_started(count):
        while not runs.exists() or len(runs.read_text()) < count:
            await asyncio.sleep(0.01)

    async def ask():
        async with Client(config(user=user)) as client:
            impatient = asyncio.create_task(whoami(client))
            await until_started(1)
            impatient.cancel()
            await asyncio.wait([impatient])
            patient = asyncio.create_task(client._rest.transport._credentials.current())
            gate.touch()
            await patient
            assert runs.read_text() == "."
            # The credential is due for renewal, and the second run of the plugin does not end.
            gate.unlink()
            assert await whoami(client) == "admin"
            await until_started(2)
            assert await whoami(client) == "admin"

    with mock.patch.object(credentials, "EXPIRY_MARGIN_SECONDS", 7200):
        asyncio.run(asyncio.wait_for(ask(), 60))
    assert runs.read_text() == ".."


def test_a_missing_plugin_shows_its_install_hint(config):
    missing = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "no-such",
        "installHint": "Get it.",
    }
    with pytest.raises(UserError, match=r"`no-such` cannot start.*Get it"):
        users_seen(config(user={"exec": missing}))


def test_a_plugin_that_gives_nothing_is_named_as_the_cause(config, tmp_path):
    with pytest.raises(UserError, match="neither a token nor a certificate"):
        users_seen(config(user=plugin(tmp_path, "v1", {})))


def test_a_wrong_token_is_named_as_the_cause(config):
    with pytest.raises(ApiError, match="rejected the credentials"):
        users_seen(config(user={"token": "wrong"}))


def test_impersonation_is_not_ignored(config, admin_token):
    user = {"token": admin_token, "as": "dave", "as-uid": "7", "as-user-extra": {"x.io/team": ["a", "b"]}}
    review = as_client(config(user=user), lambda client: client.create(REVIEW))
    seen = review["status"]["userInfo"]
    assert (seen["username"], seen["uid"], seen["extra"]) == ("dave", "7", {"x.io/team": ["a", "b"]})


def test_tls_server_name_is_what_is_verified(config):
    assert users_seen(config(cluster={"tls-server-name": "kubernetes.default.svc"})) == ["admin"]
    with pytest.raises(UserError, match=r"not valid for 'other\.test'"):
        users_seen(config(cluster={"tls-server-name": "other.test"}))


def test_a_pod_uses_its_service_account_and_follows_a_rotated_ca(
    control_plane, admin_token, tmp_path, monkeypatch
):
    (tmp_path / "token").write_text(admin_token)
    (tmp_path / "namespace").write_text("home")
    (tmp_path / "ca.crt").write_bytes(issue("retired").certificate_pem)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(control_plane._port))

    async def rotate():
        async with Client() as client:
            with pytest.raises(UserError, match="CERTIFICATE_VERIFY_FAILED"):
                await whoami(client)
            await client._rest.transport._credentials.current()  # It now holds the old CA afresh.
            (tmp_path / "ca.crt").write_bytes(control_plane._authority.certificate_pem)
            return client.namespace, await whoami(client)

    assert asyncio.run(rotate()) == ("home", "admin")


def test_proxy_url_tunnels_the_connection(control_plane, config):
    asked = []

    async def pump(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", control_plane._port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(
            pump(reader, upstream_writer), pump(upstream_reader, writer), return_exceptions=True
        )

    async def through():
        server = await asyncio.start_server(tunnel, "127.0.0.1", 0)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with server, Client(config(cluster={"proxy-url": url})) as client:
            return await whoami(client)

    assert asyncio.run(through()) == "admin"
    assert asked[0] == [b"CONNECT", f"127.0.0.1:{control_plane._port}".encode()]


def test_a_proxy_that_never_opens_its_tunnel_does_not_hang_a_stream(config, monkeypatch):
    def stream(client):
        return asyncio.wait_for(
            client._rest.transport.send("GET", "/api", timeout=transport.streaming(None)), 30
        )

    monkeypatch.setattr(transport, "CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(ConnectionError, match="timeout"):
        as_client(config(cluster={"proxy-url": f"127.0.0.1:{mute.getsockname()[1]}"}), stream)


def handshake(tmp_path, authority, *, strict):
    pair = issue("server", authority, ["localhost"])
    (tmp_path / "server.pem").write_bytes(pair.certificate_pem + pair.key_pem)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "server.pem")
    tls = client_context(authority.certificate_pem, b"", b"", verify=True)
    if strict:
        tls.verify_flags |= ssl.VERIFY_X509_STRICT

    async def connect():
        async with await asyncio.start_server(
            lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=serving
        ) as server:
            _, writer = await asyncio.open_connection(
                *server.sockets[0].getsockname(), ssl=tls, server_hostname="localhost"
            )
            writer.close()
            return writer.get_extra_info("peercert")["subject"]

    return asyncio.run(connect())


def test_a_ca_without_key_usage_is_accepted_and_our_own_passes_strict_checks(tmp_path):
    ours = issue("ca")
    old = ours.certificate
    bare = x509.CertificateBuilder(
        old.issuer,
        old.subject,
        old.public_key(),
        1,
        old.not_valid_before_utc.replace(tzinfo=None),
        old.not_valid_after_utc.replace(tzinfo=None),
    )
    lax = KeyPair(
        bare.add_extension(x509.BasicConstraints(True, None), True).sign(ours.key, hashes.SHA256()), ours.key
    )
    assert handshake(tmp_path, ours, strict=True)
    assert handshake(tmp_path, lax, strict=False)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(tmp_path, lax, strict=True)
