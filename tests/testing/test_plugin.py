import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kube.samples import (
    CONFIG_MAP,
    config_map,
    deployment,
)

from trimtab.testing.conda import fetch_programs
from trimtab.testing.control_plane import PROGRAMS

TUTORIAL = Path(__file__).parents[2] / "docs/operators/tutorial.md"


def test_importing_the_package_and_the_plugin_loads_nothing_heavy():
    script = "import sys, trimtab; assert 'asyncio' not in sys.modules; "
    script += "import trimtab.testing.plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {"aiohttp", "pydantic", "rattler"}.isdisjoint(loaded.split())


def test_every_public_name_can_be_imported():
    for package in (sys.modules["trimtab"], sys.modules["trimtab.testing"]):
        assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__


def test_a_wait_that_runs_out_shows_the_object(cluster):
    cluster.apply(config_map("a"))
    with pytest.raises(AssertionError, match=r"(?s)ConfigMap a.*value: one.*KeyError\('other'\)"):
        cluster.wait(CONFIG_MAP, "a", lambda obj: obj["data"]["other"], timeout=0.1)


def test_simulated_nodes_take_pods_by_selector_and_let_them_go(cluster):
    cluster.simulate_nodes(2)
    [chosen] = cluster.simulate_nodes(labels={"disk": "ssd"})
    web = deployment("web")
    web["spec"]["template"]["spec"]["nodeSelector"] = {"disk": "ssd"}
    cluster.apply(web)
    cluster.wait("apps/v1/Deployment", "web")
    assert [pod["spec"]["nodeName"] for pod in cluster.list("v1/Pod")] == [chosen]
    cluster.delete("apps/v1/Deployment", "web")
    cluster.eventually(lambda: not cluster.list("v1/Pod"))


def test_concurrent_callers_share_one_fetch(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(3) as threads:
        [folder] = set(threads.map(fetch_programs, [["etcd"]] * 3))
    assert (
        "etcd Version"
        in subprocess.run([folder / "etcd", "--version"], capture_output=True, text=True).stdout
    )
    assert capfd.readouterr().err.count("Fetching") == 1


def test_the_tutorials_files_pass_their_own_tests(control_plane, tmp_path, monkeypatch):
    for name, content in re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        (tmp_path / name).write_text(content)
    monkeypatch.setenv("TRIMTAB_TEST_KUBECONFIG", str(control_plane.kubeconfig))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "3 passed" in done.stdout, done.stdout


def test_programs_on_path_are_used_and_nothing_is_fetched(control_plane, tmp_path, monkeypatch):
    for name in PROGRAMS:
        (tmp_path / name).symlink_to(control_plane.program(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert control_plane.program("etcd") == tmp_path / "etcd"
    assert not (tmp_path / "cache").exists()
