import json
import os

import pytest
import yaml

from trimtab.errors import UserError
from trimtab.kube.kubeconfig import Cluster, find_connection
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
        ("hunter22,", "hunter22: [", r"config:8:\d+: not valid YAML"),
        ("current-context: no", "", "no current-context"),
        ("user: me,", "user: you,", 'no user is named "you". It has: me'),
        ('"https://first:6443/"', "[]", r"clusters\[0\].cluster.server"),
        (":6443", ":port", "needs a `server`"),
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
        ("127.0.0.1", "", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, host, exempt, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(Cluster(server=f"https://{host}:6443")) == (None if direct else "http://proxy.test:3128")
