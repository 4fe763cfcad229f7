"""Images that are built with no daemon, and pushed to a real registry with a password and TLS."""

import base64
import http.server
import io
import json
import os
import struct
import tarfile
import threading
import time
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from support.registry import PASSWORD, USER, registry

from trimtab.environments.installing import IMAGE_PYTHON, IMAGE_PYTHON_RELEASE
from trimtab.errors import UserError
from trimtab.images import oci
from trimtab.images.oci import ImageFiles
from trimtab.images.operator_image import asks_for_traces
from trimtab.images.registry import Repository
from trimtab.kube.certificates import issue

pytestmark = pytest.mark.xdist_group("images")
# The number in an ELF file's header.
MACHINES = {"amd64": 62, "arm64": 183}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry")) as made:
        yield made


def layers_of(served, image):
    repository, digest = image.removeprefix(f"{served.host}/").split("@")
    index = served.get(repository, f"manifests/{digest}").json()["manifests"]
    manifests = {
        m["platform"]["architecture"]: served.get(repository, f"manifests/{m['digest']}") for m in index
    }
    return {architecture: found.json()["layers"] for architecture, found in manifests.items()}


def files_in(served, repository, layer):
    with tarfile.open(
        fileobj=io.BytesIO(served.get(repository, f"blobs/{layer['digest']}").content)
    ) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


@pytest.mark.long
def test_install_pushes_trimtab_s_image_for_both_architectures_and_pins_it(project, served):
    project.environment |= served.environment
    printed = project.trimtab("install", "--registry", f"{served.host}/team", "--dry-run").out
    image = printed.partition("image: ")[2].split()[0]
    assert image.startswith(f"{served.host}/team/trimtab@sha256:") and printed.count(image) == 2
    found = layers_of(served, image)
    assert found.keys() == MACHINES.keys()
    for architecture, layers in found.items():
        files = {
            name: data for layer in layers for name, data in files_in(served, "team/trimtab", layer).items()
        }
        programs = [data for data in files.values() if data.startswith(b"\x7fELF")]
        assert len(programs) > 150
        assert f"\0{IMAGE_PYTHON_RELEASE}\0".encode() in files[f"usr/bin/python{IMAGE_PYTHON}"]
        assert {struct.unpack_from("<H", data, 18)[0] for data in programs} == {MACHINES[architecture]}
        assert sum(map(len, files.values())) < 105e6


@pytest.mark.long
def test_an_operator_s_image_is_reproducible_and_its_code_has_a_layer_of_its_own(
    project, other_project, served
):
    def build(where, edit=""):
        where.environment |= served.environment
        where.trimtab("operator", "new", "notes")
        where.write("notes/app.py", where.read("notes/app.py") + edit)
        where.write("notes/tls.key", "secret")
        where.write("notes/.env", "TOKEN=secret")
        flags = ["--image", f"{served.host}/notes", "--arch", "amd64"]
        return layers_of(served, where.trimtab("operator", "build", "notes/app.py", *flags).out.strip())[
            "amd64"
        ]

    (*first, code), (*second, edited) = build(project), build(other_project, "# An edit.\n")
    assert first == second and code != edited and code["size"] < 10_000
    names = files_in(served, "notes", code).keys()
    assert "app/app.py" in names and not {"app/tls.key", "app/.env"} & names


@pytest.mark.parametrize(
    ("line", "asks"),
    [("trimtab[testing,otel] @ file:///a", True), ("../trimtab[otel]", True), ("# trimtab[otel]", False)],
)
def test_the_otel_extra_is_noticed_though_trimtab_is_left_out_of_the_lock(project, line, asks):
    project.write("requirements.txt", line)
    assert asks_for_traces(project.root) == asks


def test_a_credential_helper_is_asked_and_a_refusal_says_how_to_log_in(
    project, served, monkeypatch, tmp_path
):
    (tmp_path / "root").mkdir()
    blobs, name = oci.pack({"amd64": ImageFiles([tmp_path / "root"], {})}, tmp_path), f"{served.host}/small"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DOCKER_CONFIG", str(project.root))
    with pytest.raises(UserError, match="SSL_CERT_FILE"):
        Repository(name)
    monkeypatch.setenv("SSL_CERT_FILE", served.environment["SSL_CERT_FILE"])
    monkeypatch.setenv("PATH", str(project.root), prepend=":")
    with pytest.raises(UserError, match=f"docker login {served.host}"):
        Repository(name)

    def helper(password):
        answer = json.dumps({"Username": USER, "Secret": password})
        project.write("docker-credential-test", f"#!/bin/sh\necho '{answer}'").chmod(0o755)

    project.write("config.json", json.dumps({"credHelpers": {served.host: "test"}}))
    helper("wrong")
    with pytest.raises(UserError, match="does not let you push"):
        Repository(name)
    helper(PASSWORD)
    assert Repository(f"{name}:v1").push_image(blobs, "") == f"{name}@{blobs[-1].digest}"
    assert served.get("small", "tags/list").json()["tags"] == ["v1"]
    for bad in ("small", f"{served.host}/Small", f"{served.host}/a b"):
        with pytest.raises(UserError, match="must be a host and then a path"):
            Repository(bad)


def test_a_registry_that_wants_a_token_for_each_scope_takes_a_large_layer(tmp_path, monkeypatch):
    signer, login = issue("tokens"), base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()

    class Tokens(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            kind, name, actions = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")
            granted = actions.split(",") if self.headers["Authorization"] == f"Basic {login}" else []
            claims = {"iss": "tokens", "aud": "test", "exp": int(time.time()) + 60}
            claims["access"] = [{"type": kind, "name": name, "actions": granted}]
            chain = {"x5c": ["".join(signer.certificate_pem.decode().splitlines()[1:-1])]}
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"token": jwt.encode(claims, signer.key, "ES256", chain)}).encode())

    (tmp_path / "root").mkdir()
    (tmp_path / "root/large").write_bytes(os.urandom(2**23))
    (tmp_path / "signer.pem").write_bytes(signer.certificate_pem)
    blobs = oci.pack({"amd64": ImageFiles([tmp_path / "root"], {})}, tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tokens) as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        tokens = {"realm": f"http://127.0.0.1:{service.server_port}", "service": "test", "issuer": "tokens"}
        with registry(tmp_path, tokens | {"rootcertbundle": str(tmp_path / "signer.pem")}) as made:
            monkeypatch.setenv("SSL_CERT_FILE", made.environment["SSL_CERT_FILE"])
            with pytest.raises(UserError, match="does not let you push"):
                Repository(f"{made.host}/team/large")
            monkeypatch.setenv("DOCKER_CONFIG", made.environment["DOCKER_CONFIG"])
            Repository(f"{made.host}/team/large").push_image(blobs, "v1")
        service.shutdown()
    assert list(tmp_path.glob("data/**/team/large/_manifests/tags/v1"))
