import contextlib
import os
import signal
import sys
from unittest import mock

import pytest
from support.project import Result
from support.stand_in import StandIn

from trimtab.cli.main import main
from trimtab.workflow.cluster.controller.operator import build


@pytest.fixture
def operator(cluster):
    return cluster.run(build("trimtab:test"))


@pytest.fixture
def on_cluster(project, cluster, capfdbinary):
    """Runs a command with `--cluster` in this process, since a new one would spend a second on imports."""
    project.environment["KUBECONFIG"] = str(cluster.kubeconfig)

    def run(verb, *words, code=0):
        arguments = ["trimtab", verb, "--cluster", "-n", cluster.namespace, *words]
        capfdbinary.readouterr()
        with contextlib.ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                stack.callback(signal.signal, number, signal.getsignal(number))
            stack.enter_context(mock.patch.dict(os.environ, project.environment, clear=True))
            stack.enter_context(mock.patch.object(sys, "argv", arguments))
            stack.enter_context(contextlib.chdir(project.root))
            ended = stack.enter_context(pytest.raises(SystemExit))
            main()
        result = Result(ended.value.code or 0, *capfdbinary.readouterr())
        assert code in (None, result.code), result
        return result

    return run


@pytest.fixture
def remote(cluster, operator, project, tmp_path):
    """The flags for a cluster whose simulated node runs the real runner, with a folder as the store."""
    project.environment |= {"KUBECONFIG": str(cluster.kubeconfig)}
    with StandIn(cluster, tmp_path / "pods", dict(project.environment)) as node:
        project.node = node
        project.environment["TRIMTAB_STORE"] = f"file://{tmp_path}/store"
        yield ["--cluster", "-n", cluster.namespace]
