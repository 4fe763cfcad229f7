import asyncio

import yaml
from kube.faults import edited_kubeconfig, gated_plugin

from trimtab import Client
from trimtab.operator.runtime.leader_election import LEASE, Election, Timing


def test_a_credential_plugin_that_is_slower_than_an_attempt_still_leads(cluster, tmp_path, caplog):
    token = yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]
    user = gated_plugin(tmp_path, {"token": token})
    client = Client(edited_kubeconfig(cluster.kubeconfig, tmp_path / "config", user=user))
    election = Election(client, "slow", cluster.namespace, Timing())
    election.start()
    try:
        # The first attempt ends after 5 s.
        cluster.eventually(lambda: "no answer" in caplog.text)
        (tmp_path / "gate").touch()
        election.won.result(60)
        assert cluster.get(LEASE, "slow")["spec"]["holderIdentity"]
        assert (tmp_path / "runs").read_text() == "."
    finally:
        asyncio.run(election.end(hand_over=True))
