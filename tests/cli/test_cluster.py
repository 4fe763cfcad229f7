import os
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from kube.samples import (
    process,
    trimtab,
)

from trimtab.kube.kubeconfig import find_connection
from trimtab.testing import Cluster


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_up_prints_a_working_kubeconfig_and_leaves_no_server_behind(tmp_path, ending):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with process(trimtab("cluster", "up"), tmp_path / "log", stdout=subprocess.PIPE, env=environment) as up:
        kubeconfig = Path(up.stdout.readline().decode().strip())
        with Cluster(kubeconfig) as cluster:
            assert cluster.get("v1/Namespace", "kube-system")
        port = urlsplit(find_connection(kubeconfig).cluster.server).port
        up.send_signal(ending)
        code = up.wait(60)
    if ending == signal.SIGINT:
        assert (code, kubeconfig.parent.exists()) == (0, False)
    with pytest.raises(ConnectionError):
        for _ in range(600):
            socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.1)
