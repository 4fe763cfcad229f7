"""Whatever the store parses gives a result or an error of its own."""

import contextlib
import hashlib
import json
import os
import random
import socket

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.fuzzing import DEEP, fuzz, made_of, mutations

from trimtab.errors import UserError
from trimtab.workflow.store import formats, snapshot, tree
from trimtab.workflow.store.backends import bucket, disk, http
from trimtab.workflow.store.backends.backend import StoreError
from trimtab.workflow.store.backends.by_url import open_url
from trimtab.workflow.store.backends.clouds import s3
from trimtab.workflow.store.gc import claims
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.workspace import Workspace

DIGEST = hashlib.sha256(b"x").hexdigest()
MARKER, CLAIM = b'{"format": 1}', b'["blobs/aa"]'


names = made_of("a", "b", "/", "..", ".", "\0", "é", "\udcff", "\ud800")
odd = st.sampled_from([None, -1, 1.5, True, 2**70, "", "x", [], {}])
rows = st.tuples(
    st.sampled_from(["", "a", "b", "a/b"]) | names | odd,
    st.sampled_from(["file", "folder", "link", "pipe"]),
    st.just(0o755) | odd,
    st.just(1) | odd,
    st.just(DIGEST) | names,
)
TOP = ["", "folder", 0o755, 0, ""]
MANIFEST = json.dumps([TOP, ["a", "file", 420, 1, DIGEST]]).encode()
manifests = st.lists(rows, max_size=3).map(lambda found: json.dumps([TOP, *found]).encode())


@fuzz
@given(manifests | mutations(MANIFEST))
@example(MANIFEST)
@example(DEEP)
@example(json.dumps([TOP, ["a\0", "folder", 0, 0, ""]]).encode())
@example(json.dumps([TOP, ["a", "link", 0, 0, "\ud800"]]).encode())
@example(json.dumps([TOP, ["a", "pipe", 0, 0, ""]]).encode())
def test_a_manifest_is_refused_or_is_written_just_as_it_says(tmp_path, manifest):
    store, root = Store.at(f"file://{tmp_path}/store"), tmp_path / "work/folder"
    store.save_bytes(b"x")
    disk.remove(root.parent)
    root.mkdir(parents=True)
    with contextlib.suppress(tree.Damaged):
        wanted = tree.parse(manifest)
        try:
            Workspace(Scanner(str(root), Ledger()), store, None, "", print).write("out", wanted, {})
        except OSError:
            # macOS takes only UTF-8 names.
            assert not manifest.isascii() or b"\\udc" in manifest
            return
        assert all(os.path.lexists(root / "out" / path) for path in wanted)
    assert os.listdir(root.parent) == ["folder"] and os.listdir(root) in ([], ["out"])
    assert manifest != MANIFEST or (root / "out/a").read_bytes() == b"x"


ENTRY = json.dumps(
    {"run": "r", "outputs": {"o": {"digest": DIGEST, "size": 1, "mode": 420}}, "results": {"a": 1}}
).encode()


@fuzz
@given(mutations(ENTRY))
@example(ENTRY)
@example(b'{"run": "\xff"}')
@example(b'{"later": ' + DEEP)
def test_a_damaged_cache_entry_is_a_miss(tmp_path, data):
    store = Store.at(f"file://{tmp_path}")
    store.backend.write(store.entry_name(DIGEST), len(data), [data])
    entry = store.look_up(DIGEST)
    assert entry or data != ENTRY
    if entry:
        assert json.loads(data.decode(errors="replace"))["run"] == entry.run
        for artifact in entry.outputs.values():
            with contextlib.suppress(tree.Damaged):
                assert not store.has(artifact)


@fuzz
@given(mutations(MARKER) | mutations(CLAIM))
@example(MARKER)
@example(CLAIM)
@example(b'["\xff"]')
@example(b'{"later": ' + DEEP)
def test_a_marker_or_a_claim_is_read_or_is_named_in_the_error(tmp_path, data):
    (tmp_path / formats.MARKER).write_bytes(data)
    try:
        formats.check(disk.Disk(), str(tmp_path), "the-store", 1, create=False)
        assert json.loads(data.decode(errors="replace"))["format"] <= 1
    except StoreError as error:
        assert data != MARKER and "the-store" in str(error)
    try:
        assert claims.read_names(disk.Disk(), str(tmp_path / formats.MARKER)) == json.loads(data)
    except StoreError as error:
        assert data != CLAIM and formats.MARKER in str(error)


@fuzz
@given(
    st.sampled_from(["s3", "gs", "az", "file", "http", "https", "S3", ""]),
    made_of("/", "a", ".", "@", ":", "?", "#", "%00", "%ff", "[", "]", " ", "\n", "é", "\udcff", "9" * 30),
    st.sampled_from(["", "me:s3cret@", "me:s3cret/x@"]),
)
@example("s3", "a/a", "")
@example("file", "/%00", "")
@example("http", "a:" + "9" * 30, "")
@example("http", "a/", "me:s3cret@")
@example("s3", "a/", "me:s3cret/x@")
def test_a_url_is_opened_or_refused_in_one_line_without_its_password(monkeypatch, scheme, rest, user):
    """Nothing is connected to: a bucket is only named, and a web address gets as far as its port."""

    def refuse(_host, port, *_, **__):
        assert 0 < port < 2**16
        raise ConnectionRefusedError

    # Every HTTP library looks up the host before it connects.
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(bucket, "connect", lambda _, name: name)
    url = f"{scheme}://{user * (scheme != 'file')}{rest.replace('?', '').replace('#', '') if user else rest}"
    try:
        backend, name = http.stat(url) if scheme.startswith("http") else open_url(url)
    except StoreError as error:
        assert url != "s3://a/a" and "s3cret" not in str(error) and "\n" not in str(error)
    else:
        assert backend.stat(name[:200]) is None if scheme == "file" else set(backend) <= set("a.9@")


@fuzz
@given(
    made_of(b"[default]\n", b"[", b"region", b"endpoint_url", b"ca_bundle", b"=", b" ", b"\n", b"\0", b"\xff")
)
@example(b"[default]\n=\n x")
@example(b"region = eu-west-1\n")
def test_an_aws_file_is_read_or_the_error_names_the_file_or_the_setting(tmp_path, monkeypatch, data):
    config, credentials = tmp_path / "config", tmp_path / "credentials"
    config.write_bytes(b"[default]\n" + data)
    credentials.write_text("[default]\naws_access_key_id = id\naws_secret_access_key = key\n")
    files = {"AWS_CONFIG_FILE": str(config), "AWS_SHARED_CREDENTIALS_FILE": str(credentials)}
    monkeypatch.setattr(os, "environ", files | {"AWS_EC2_METADATA_DISABLED": "true"})
    is_sound = data == b"region = eu-west-1\n"
    try:
        found = s3.find()
    except StoreError as error:
        names = (str(config), "region", "endpoint_url", "CA_BUNDLE")
        assert not is_sound and any(name in str(error) for name in names)
    else:
        assert found.tokens()["access_key_id"] == "id" and all(map(str.isprintable, found.config.values()))
        assert not is_sound or found.config["region"] == "eu-west-1"


@fuzz
@given(made_of(b"*", b"**", b"/", b"!", b"[", b"]", b"z-a", b"\\", b" ", b"\n", b"\0", b"\xff\xfe", b"[:a:]"))
@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_no_line_of_an_ignore_file_undoes_the_next(tmp_path, data):
    (tmp_path / ".gitignore").write_bytes(data)
    (tmp_path / ".trimtabignore").write_text("secret\n!code\n")
    (tmp_path / "secret").touch()
    (tmp_path / "code").touch()
    try:
        taken = snapshot.take(Scanner(str(tmp_path), Ledger()), lambda _: False)
    except UserError as error:
        assert (not data.isascii() or b"\0" in data) and ".gitignore" in str(error)
    else:
        assert "code" in taken and "secret" not in taken


@pytest.mark.parametrize("size", [0, 2**23, 2**23 + 2**16, 2**24])
def test_a_blob_of_any_size_is_read_whole_and_its_last_byte_is_checked(tmp_path, size):
    store, data = Store.at(f"file://{tmp_path}"), random.Random(size).randbytes(size)
    digest = store.save_bytes(data)
    assert b"".join(store.read(digest)) == data
    store.backend.write(store.blob_name(digest), size + 1, [data, b"x"])
    with pytest.raises(tree.Damaged):
        list(store.read(digest))
