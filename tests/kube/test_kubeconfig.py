import json
import os
import re

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.caps import capped
from yarl import URL

from trimtab import Client
from trimtab.errors import UserError
from trimtab.kube.kubeconfig import ClusterEntry, find_connection
from trimtab.kube.proxies import proxy_for

CONFIG = """\
current-context: no
contexts: [{name: no, context: {cluster: 1.30, user: me, namespace: team}}]
clusters:
- name: 1.30
  cluster: {server: "https://first:6443/", certificate-authority: pki/ca.crt}
users:
- name: me
  user: {token: hunter22, exec: null}
"""


def test_the_first_file_to_define_a_name_wins_and_missing_files_are_skipped(tmp_path, monkeypatch):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/one").write_text(CONFIG[CONFIG.index("clusters") : CONFIG.index("users")])
    (tmp_path / "two").write_text(CONFIG.replace("first", "second"))
    monkeypatch.setenv(
        "KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("gone", "deep/one", "two"))
    )
    found = find_connection()
    assert (found.cluster.server, found.user.token, found.namespace) == (
        "https://first:6443",
        "hunter22",
        "team",
    )
    assert found.cluster.certificate_authority == str(tmp_path / "deep/pki/ca.crt")


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        f"---\n{CONFIG}---\n".encode(),
        json.dumps(yaml.load(CONFIG.replace(", exec: null", ""), yaml.BaseLoader), indent="\t").encode(),
    ],
    ids=["notepad", "powershell", "documents", "json-with-tabs"],
)
def test_files_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "config").write_bytes(content)
    assert find_connection(tmp_path / "config").user.token == "hunter22"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hunter22,", "hunter22: [", r"config:8:\d+: this is not valid YAML"),
        ("  user: {", "\tuser: {", "config:8:1: .* not tabs"),
        ("current-context: no", "", "no current-context"),
        ("user: me,", "user: you,", 'no user is named "you". It has: me'),
        ('"https://first:6443/"', "[]", r"clusters\[0\].cluster.server"),
        (":6443", ":port", "needs a `server`"),
        ("//first", "//me:hunter22@first", "needs a `server`"),
        ("first:6443", "[<<:a]", "needs a `server`"),
        ("//first", "//first..test", "needs a `server`"),
        ("ca.crt", "ca.crt, tls-server-name: .first", "`tls-server-name` .* is not a host name"),
        ("hunter22", "!hunter22 ", r"config:8:\d+: .* needs quotes"),
        ("pki/ca.crt", r'"\0"', r"config:5:\d+: .* NUL"),
        ("exec: null", "auth-provider: {name: gcp}", "Use an `exec` plugin"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_without_the_token(tmp_path, old, new, message):
    (tmp_path / "config").write_text(CONFIG.replace(old, new))
    with pytest.raises(UserError, match=message) as raised:
        find_connection(tmp_path / "config")
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(
    ("host", "exempt", "direct"),
    [
        ("10.1.2.3", "example.com, 10.0.0.0/8", True),
        ("11.1.2.3", "10.0.0.0/8", False),
        ("[fd00::1]", "fd00::/8", True),
        ("api.example.com", "example.com", True),
        ("api.example.com", ".example.com", True),
        ("badexample.com", "example.com", False),
        ("example.com", "example.com:6443", True),
        ("example.com", "example.com:443", False),
        ("example.com", "*", True),
        ("example.com", ":6443,", False),
        ("127.0.0.1", "", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, host, exempt, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    expected = None if direct else URL("http://proxy.test:3128")
    assert proxy_for(ClusterEntry(server=f"https://{host}:6443")) == expected


@pytest.mark.parametrize(
    ("url", "message"), [("socks5://me:hunter22@gate:1080", "SOCKS"), ("me:hunter22@gate:port", "not valid")]
)
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(url, message):
    with pytest.raises(UserError, match=f"`proxy-url` .* {message}") as raised:
        proxy_for(ClusterEntry(server="https://first", proxy_url=url))
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(("host", "token"), [("first", ""), ("127.0.0.1", "hunter22")])
def test_no_credential_leaves_this_machine_in_the_clear(tmp_path, host, token):
    (tmp_path / "config").write_text(CONFIG.replace("https://first", f"http://{host}"))
    assert find_connection(tmp_path / "config").user.token == token


def test_a_home_that_cannot_be_looked_in_has_no_kubeconfig():
    for path in ("~no-such-user/config", "x" * 5000):
        with pytest.raises(UserError, match="No kubeconfig at"):
            find_connection(path)


def doubling(first, step, times):
    lines = (f"a{n + 1}: &a{n + 1} {step.replace('*', f'*a{n}')}" for n in range(times))
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (doubling("[x]", "[*, *]", 60), "limit of 2,000,000 values"),
        (doubling("{x: y}", "{<<: [*, *]}", 60), "limit of 2,000,000 values"),
        (doubling("[x]", "[" * 40 + "*" + "]" * 40, 100), "nested too deeply"),
        ("- " * 10**6, "nested too deeply"),
        ("users: &loop [*loop]", "needs quotes"),
    ],
    ids=["aliases", "merges", "deep-aliases", "deep", "loop"],
)
@capped(seconds=5)
def test_a_file_that_would_exhaust_memory_or_the_stack_is_refused(tmp_path, content, message):
    (tmp_path / "config").write_text(content)
    with pytest.raises(UserError, match=message):
        find_connection(tmp_path / "config")


FULL = CONFIG.replace("ca.crt", "ca.crt, proxy-url: gate, tls-server-name: inner").replace(
    "exec: null", "as: you, as-user-extra: {a: [b]}, exec: {command: ./login, env: [{name: a, value: b}]}"
)
WORDS = re.split(r"([\s:,{}\[\]\"/])", FULL)
ODDITIES = [
    *"[]{}:,~&*!|>?%@.é℀٣\n\t\0\ufeff\udcff",
    *["", "..", "//", "<<:", "&a", "*a", "!!int", "!!set", "---", "[::1]", "[v1.x]", "xn--", "99999"],
    *[r"\0", r"\ud800", r"\U99999999", r"\n", "a" * 300, "9" * 5000],
]


@capped()
@given(st.lists(st.tuples(st.integers(0, len(WORDS) - 1), st.sampled_from(ODDITIES)), max_size=3))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_damaged_file_gives_a_client_or_an_error_that_keeps_the_token(tmp_path, changes):
    words = list(WORDS)
    for position, text in changes:
        words[position] = text
    (tmp_path / "config").write_bytes("".join(words).encode(errors="surrogateescape"))
    try:
        Client(tmp_path / "config")  # It connects to nothing, and runs no plugin, until it is used.
    except UserError as error:
        assert changes and "hunter22" not in str(error)
        assert str(tmp_path) in str(error) or "proxy-url" in str(error)
