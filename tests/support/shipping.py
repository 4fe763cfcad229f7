"""helm, kubectl and service accounts, for the tests of what installs an operator."""

import json
import shutil
import subprocess

import click
import pytest
import yaml
from click.testing import CliRunner

from trimtab.cli.operator import operator
from trimtab.errors import UserError
from trimtab.testing.conda import fetch_programs


def operator_command(*words):
    """In this process, which spares each call Python's start."""
    return CliRunner().invoke(operator, list(map(str, words)), catch_exceptions=False, standalone_mode=False)


def refusal(*words):
    with pytest.raises((UserError, click.UsageError)) as caught:
        operator_command(*words)
    return str(caught.value)


def by_name(text):
    documents = [each for each in yaml.safe_load_all(text) if each]
    found = {(d["kind"], d["metadata"].get("namespace", ""), d["metadata"]["name"]): d for d in documents}
    assert len(found) == len(documents)
    return found


def container_of(deployment):
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    return container


def helm(project, *words, code=0):
    program = shutil.which("helm") or fetch_programs(["kubernetes-helm"]) / "helm"
    homes = {f"HELM_{kind}_HOME": str(project.root.parent / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
    environment = project.environment | homes
    done = subprocess.run([program, *words], env=environment, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr if code else done.stdout


class Kubectl:
    def __init__(self, plane):
        self._plane = plane

    def __call__(self, *words, given=None, codes=(0,)):
        command = [self._plane.program("kubectl"), "--kubeconfig", self._plane.kubeconfig, *words]
        done = subprocess.run(command, input=given, capture_output=True, text=True)
        assert done.returncode in codes, done.stderr
        return done.stdout.strip()

    def may(self, home, account, *request):
        who = f"--as=system:serviceaccount:{home}:{account}"
        return {"yes": True, "no": False}[self("auth", "can-i", *request, who, codes=(0, 1))]

    def act_as(self, project, home, account):
        """From now on, the project's commands have only that service account's rights."""
        config = yaml.safe_load(self._plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self("create", "token", account, "-n", home)}
        config["contexts"][0]["context"]["namespace"] = home
        project.environment["KUBECONFIG"] = str(project.write("kubeconfig", json.dumps(config)))
