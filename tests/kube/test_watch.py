import shutil

from kube.samples import CONFIG_MAP, config_map

from trimtab.kube.watch import Watch
from trimtab.operator.cache.store import KindStore
from trimtab.testing import Cluster
from trimtab.testing.control_plane import ControlPlane


def test_a_watch_notices_that_etcd_was_restored_from_a_backup(tmp_path_factory):
    folder, backup = tmp_path_factory.mktemp("plane"), tmp_path_factory.mktemp("backup") / "etcd"
    with ControlPlane(folder) as plane, Cluster(plane.kubeconfig) as cluster:
        store = KindStore(CONFIG_MAP, "")

        def wait_for(value):
            key = (cluster.namespace, "a")
            cluster.eventually(lambda: (entry := store.get(key)) and entry.read()["data"]["value"] == value)

        cluster.apply(config_map("a", "backed up"))
        # etcd writes to its files a moment after it answers.
        database = folder / "etcd/member/snap/db"
        cluster.eventually(lambda: b"backed up" in database.read_bytes())
        shutil.copytree(folder / "etcd", backup)
        # So many that the restored cluster's own writes do not soon reach the watch's version.
        for number in range(300):
            cluster.apply(config_map("a", str(number)))
        watching = cluster._background.start(Watch(cluster._client, CONFIG_MAP, store).run())
        try:
            wait_for("299")
            for program in ("kube-apiserver", "etcd"):
                plane._processes[program].kill()
                plane._processes[program].wait()
            cluster.eventually(lambda: "Connect call failed" in str(store.problem))
            shutil.rmtree(folder / "etcd")
            shutil.copytree(backup, folder / "etcd")
            plane._start("etcd")
            plane.restart("kube-apiserver")
            assert cluster.get(CONFIG_MAP, "a")["data"]["value"] == "backed up"
            wait_for("backed up")
        finally:
            watching.cancel()
