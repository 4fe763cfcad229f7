"""`python:` with real uv and a package index on loopback, on this machine and in stand-in pods."""

import json
import subprocess
import tarfile

import pytest
from support.package_index import PASSWORD
from uv import find_uv_bin

from trimtab.environments import locking
from trimtab.environments.installing import IMAGE_PYTHON, LinuxPlatform, VirtualEnvironment
from trimtab.testing.conda import fetch_programs

# It builds the project as an editable package, and needs nothing from an index.
BACKEND = """
import os, zipfile

def build_editable(folder, *_, **__):
    return write(folder, {"own.pth": os.path.abspath("src")})

def build_wheel(folder, *_, **__):
    return write(folder, {"own.py": open("src/own.py").read()})

def write(folder, files):
    files["own-1.dist-info/METADATA"] = "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\n"
    files["own-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files["own-1.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in (*files, "own-1.dist-info/RECORD"))
    with zipfile.ZipFile(f"{folder}/own-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "own-1-py3-none-any.whl"
"""


def make_package(project, top="."):
    project.write(f"{top}/backend.py", BACKEND)
    project.write(f"{top}/src/own.py", "TEXT = 'first'")
    project.write(
        f"{top}/pyproject.toml",
        """
        project = {name = "own", version = "1", requires-python = ">=3.11", dependencies = ["alpha"]}
        build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
        """,
    )


def say(text):
    return f'echo "said=$({text})" > "$TRIMTAB_RESULTS"'


def said(result):
    return {name: task["results"]["said"] for name, task in result.tasks.items()}


def test_tasks_differ_in_their_packages_and_keep_their_versions_until_the_list_changes(project, index):
    index.add("beta", "2")
    project.write("requirements.txt", "-r more.txt")
    project.write("more.txt", "beta")
    tasks = {
        "old": {"run": say("beta"), "python": ["beta==1"], "cache": True},
        "new": {"run": say("python -c 'import beta; beta.main()'"), "cache": True},
        "none": {"run": say("command -v beta || echo nothing"), "python": False},
    }
    project.workflow(json.dumps({"python": "requirements.txt", "tasks": tasks}))
    assert said(project.run()) == {"old": "beta 1 any", "new": "beta 2 any", "none": "nothing"}

    index.add("beta", "3")
    index.requests = 0
    assert project.run("--dry-run").states["new"] == project.run().states["new"] == "cached"
    assert index.requests == 0
    project.write("more.txt", "beta\nalpha")
    changed = project.run()
    assert "its Python environment changed" in changed.err
    assert (said(changed)["new"], changed.states["old"]) == ("beta 2 any", "cached")


def test_a_detached_run_has_its_environment_and_shares_the_cache(project, index):
    script = say(" (beta; python -c 'import beta; beta.main()') | xargs")
    project.workflow(json.dumps({"tasks": {"t": {"run": script, "python": ["beta"], "cache": True}}}))
    name = project.trimtab("run", "--detach").out.strip()
    project.trimtab("logs", "-f", name)
    assert said(project.trimtab("status", name, "--json")) == {"t": "beta 1 any beta 1 any"}
    assert project.run().states == {"t": "cached"}


def test_an_environment_that_was_changed_by_hand_or_removed_by_gc_is_built_again(project, index):
    project.workflow(json.dumps({"python": ["alpha"], "tasks": {"t": {"run": say("beta")}}}))
    project.run()
    (folder,) = project.root.glob(".trimtab/environments/*/")
    subprocess.run([find_uv_bin(), "pip", "uninstall", "--python", folder, "beta"], check=True)
    assert said(project.run()) == {"t": "beta 1 any"}
    project.trimtab("gc")
    assert not folder.exists() and said(project.run()) == {"t": "beta 1 any"}


@pytest.mark.parametrize(
    ("python", "words"),
    [
        (
            "requirments.txt",
            'workflow.yaml:1:9: "requirments.txt" does not exist. Did you mean "requirements.txt"?',
        ),
        ("uv.lock", "Run `uv lock`"),
        ("numpy", "a uv.lock, a pyproject.toml or a requirements file"),
        ("{version: 3}", "such as 3.12"),
        ("[--index-url=x]", "must be a package"),
        ("[six=1.16]", 'workflow.yaml:1:10: "six=1.16" must be a package'),
        ("[six>=1,<2]", "Quote one that has a comma"),
        ("[requirements.txt]", "is a file"),
        ("['a @ https://me:secret@example.com/a.whl']", "holds a password"),
        ("[absent]", "cannot lock absent"),
    ],
)
def test_a_mistake_is_named_before_any_task_starts(project, index, python, words):
    project.write("requirements.txt", "")
    project.workflow(f"python: {python}\ntasks: {{t: {{run: touch ran}}}}")
    error = project.trimtab("run", code=2).err
    assert words in error and PASSWORD not in error and not (project / "ran").exists()


def test_pip_in_a_task_never_reaches_the_environment_that_trimtab_runs_in(project, index):
    project.workflow("tasks: {t: {python: [alpha], run: pip --version}}")
    assert "This environment has no pip" in project.run(code=1).err


def test_a_sweep_s_pods_get_the_project_s_packages_from_the_store_and_no_password(
    project, remote, index, cluster, tmp_path
):
    make_package(project)
    del project.environment["UV_DEFAULT_INDEX"]
    project.write("requirements.txt", f"--index-url {index.url_with_password}\nalpha")
    script = (
        say("""alpha; python -c 'import own; print(own.TEXT)'""")
        + "; sed -i -z 's/\\n/ /' \"$TRIMTAB_RESULTS\""
    )
    project.workflow(json.dumps({"tasks": {"t": {"run": script, "matrix": {"i": 2}, "cache": True}}}))
    first = project.run(*remote)
    assert set(said(first).values()) == {"alpha 1 any first"} and first.err.count("Building") == 1
    assert {pod["spec"]["nodeSelector"]["kubernetes.io/arch"] for pod in cluster.list("v1/Pod")} == {"amd64"}

    index.requests = 0
    project.write("src/own.py", "TEXT = 'second'")
    second = project.run(*remote)
    assert set(said(second).values()) == {"alpha 1 any second"} and "Building" not in second.err
    assert index.requests == 0
    assert set(project.run(*remote).states.values()) == {"cached"}

    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
    objects = json.dumps([cluster.list(kind) for kind in ("v1/ConfigMap", "trimtab.dev/v1alpha1/Workflow")])
    assert b"--index-url" in stored and PASSWORD not in stored.decode("latin-1") + objects + first.err

    project.trimtab("gc", *remote, "--keep", "1", "--store", project.environment["TRIMTAB_STORE"])
    assert "Building" not in project.run(*remote, "--no-cache", "--only", "t[i=0]").err


def test_a_uv_lock_above_the_folder_is_installed_as_locked_and_its_package_counts_by_content(
    project, index, remote
):
    make_package(project)
    subprocess.run([find_uv_bin(), "lock"], cwd=project.root, env=project.environment, check=True)
    index.add("beta", "2")
    script = say("""python -c 'import beta, own; print(beta.VERSION, own.TEXT)'""")
    project.write(
        "flows/workflow.yaml",
        json.dumps({"python": "../uv.lock", "tasks": {"t": {"run": script, "cache": True}}}),
    )
    assert said(project.run("flows", *remote)) == {"t": "beta 1 any first"}
    project.write("src/own.py", "TEXT = 'second'")
    assert said(project.run("flows", *remote)) == said(project.run("flows")) == {"t": "beta 1 any second"}
    project.write("pyproject.toml", project.read("pyproject.toml").replace('["alpha"]', '["beta"]'))
    assert "uv lock" in project.trimtab("run", "flows", *remote, code=2).err


def test_each_architecture_gets_its_own_wheels_and_a_printed_manifest_s_survive_gc(
    project, index, cluster, operator, tmp_path
):
    for machine in ("x86_64", "aarch64"):
        index.add("native", "1", platform=f"manylinux_2_17_{machine}", files={f"{machine}.txt": ""})
    tasks = {"a": {"run": "x"}, "b": {"run": "x", "node": {"kubernetes.io/arch": "arm64"}}}
    project.workflow(json.dumps({"python": {"version": "3.11", "packages": ["native"]}, "tasks": tasks}))
    project.environment["KUBECONFIG"] = str(cluster.kubeconfig)
    flags = ["--cluster", "-n", cluster.namespace, "--store", f"file://{tmp_path}/store"]
    shipped = project.run(*flags, "--dry-run").json["spec"]["folder"]["environments"]
    project.trimtab("gc", *flags, "--keep", "0")
    top = tmp_path / "store" / cluster.namespace
    for each, machine in zip(shipped, ("x86_64", "aarch64"), strict=True):
        _, (*_, blob) = json.loads((top / "manifests" / each["manifest"][:2] / each["manifest"]).read_text())
        assert f"{machine}.txt".encode() in (top / "blobs" / blob[:2] / blob).read_bytes()
    assert (
        'has "python", and on a cluster that needs a store' in project.trimtab("run", *flags[:3], code=2).err
    )


def test_a_task_with_its_own_image_or_version_gets_an_interpreter_from_the_store(
    project, index, remote, tmp_path
):
    """uv's download is stood in for by conda-forge's build of that version, on a mirror in a folder."""
    home = fetch_programs(["python=3.12"]).parent
    with tarfile.open(tmp_path / "python.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(home / "bin/python3.12", "python/bin/python3.12")
        for path in (home / "lib/python3.12").glob("*"):
            if path.name in ("os.py", "encodings", "lib-dynload") or path.name.startswith("_sysconfigdata"):
                archive.add(path, f"python/lib/python3.12/{path.name}")
    about = {"name": "cpython", "arch": {"family": "x86_64", "variant": None}, "os": "linux", "libc": "gnu"}
    about |= {"major": 3, "minor": 12, "patch": 1, "prerelease": "", "variant": None, "sha256": None}
    about["url"] = (tmp_path / "python.tar.gz").as_uri()
    downloads = project.write("../downloads.json", json.dumps({"cpython-3.12.1-linux-x86_64-gnu": about}))
    project.environment |= {"UV_PYTHON_DOWNLOADS": "manual", "UV_PYTHON_DOWNLOADS_JSON_URL": str(downloads)}
    project.environment["PATH"] = f"{home}/bin:{project.environment['PATH']}"
    script = say(
        """python -c 'import beta, sys; print(beta.VERSION, sys.version[:4], sys.base_prefix[-23:])'"""
    )
    task = {"run": script, "image": "any:1", "python": {"version": "3.12", "packages": ["beta"]}}
    project.workflow(json.dumps({"tasks": {"t": task}}))
    assert said(project.run(*remote)) == {"t": "beta 1 any 3.12 work/environment/python"}


@pytest.mark.parametrize("file", ["requirements.txt", "uv.lock"])
def test_a_backport_that_only_the_images_older_python_needs_is_installed(
    project, index, tmp_path, monkeypatch, file
):
    index.add("gamma", "1", needs=["beta; python_full_version < '3.11.3'"])
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url_with_password)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    project.write("requirements.txt", "gamma")
    if file == "uv.lock":
        about = 'name = "own", version = "1", requires-python = ">=3.11", dependencies = ["gamma"]'
        project.write("pyproject.toml", f"project = {{{about}}}")
        subprocess.run([find_uv_bin(), "lock", "--quiet"], cwd=project.root, check=True)
    lock = locking.lock(locking.Requirements(project.root, file, IMAGE_PYTHON), tmp_path / "memos")
    environment = VirtualEnvironment(tmp_path / "environment", IMAGE_PYTHON, LinuxPlatform("amd64"))
    environment.create()
    environment.add_locked(lock)
    assert {path.stem for path in environment.site.glob("*.dist-info")} == {"beta-1", "gamma-1"}
