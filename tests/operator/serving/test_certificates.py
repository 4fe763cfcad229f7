import base64
import ssl
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from kube.samples import CONFIG_MAP, config_map, operator_of
from kube.serving import BRISK, Installed, call_directly, outcome, run_locally

from trimtab import Operator, PermanentError
from trimtab.errors import UserError
from trimtab.kube.certificates import issue
from trimtab.kube.objects import kind_of
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.runtime.leader_election import Timing
from trimtab.operator.runtime.manager import Runtime
from trimtab.operator.runtime.settings import OperatorSettings
from trimtab.operator.serving import installation
from trimtab.operator.serving.webhooks import webhook
from trimtab.testing.background import RunningOperator
from trimtab.testing.control_plane import free_port

VALIDATING = "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration"


def doorman(labels="", operator=None):
    operator = operator or Operator("doorman")

    @operator.validator(CONFIG_MAP, labels=labels, operations=["create"])
    def check(obj, request):
        raise PermanentError("Not tonight.")

    return operator


def is_asked(cluster):
    """Raises if the API server cannot call the webhook."""
    answer = outcome(cluster.apply, config_map("guest"))
    if not isinstance(answer, str):
        cluster.delete(CONFIG_MAP, "guest")
        return False
    assert "Not tonight." in answer
    return True


def registered(installed):
    return installed.cluster.get(VALIDATING, installed.service.configuration)["webhooks"][0]


def presented(replica):
    return ssl.get_server_certificate(("127.0.0.1", replica.port))


def test_replicas_share_a_certificate_and_are_never_distrusted_as_it_is_replaced(cluster, tmp_path):
    def all_move_on():
        before = {presented(replica) for replica in app.replicas}

        def moved():
            for replica in app.replicas:
                if not replica._runtime._unready():
                    trusted = registered(app)["clientConfig"]["caBundle"]
                    assert call_directly(replica.port, "/", ca_bundle=trusted)[0] == 404
            assert is_asked(cluster)
            now = {presented(replica) for replica in app.replicas if not replica._runtime._unready()}
            return len(now) == 1 and not now & before

        return moved

    with Installed(cluster, doorman(), tmp_path) as app:
        app.start(), app.start()
        cluster.eventually(lambda: is_asked(cluster))
        assert presented(app.replicas[0]) == presented(app.replicas[1])

        # To a replica whose certificates last four years, one with a year left is due.
        moved = all_move_on()
        app.start(intervals=replace(BRISK, lifetime=timedelta(days=4 * 365)), wait=False)
        cluster.eventually(moved)

        # While the bundle cannot be updated, a new certificate is made and nobody presents it.
        moved, before = all_move_on(), presented(app.replicas[0])
        cluster.delete(kind_of(app.binding), app.binding["metadata"]["name"])
        cluster.eventually(lambda: all("Cannot get" in str(each.problems()) for each in app.replicas))
        damaged = {"certificates.json": "ZGFtYWdlZA=="}
        cluster.patch("v1/Secret", app.service.secret, {"data": damaged})
        cluster.wait("v1/Secret", app.service.secret, lambda secret: secret["data"] != damaged)
        time.sleep(2 * BRISK.settle)
        assert {presented(replica) for replica in app.replicas} == {before}
        cluster.apply(app.binding)
        cluster.eventually(moved)

        newer = {"certificates.json": base64.b64encode(b'{"version": 2, "certificates": [2]}').decode()}
        cluster.patch("v1/Secret", app.service.secret, {"data": newer})
        cluster.eventually(lambda: all("A newer trimtab" in str(each.problems()) for each in app.replicas))
        assert is_asked(cluster) and cluster.get("v1/Secret", app.service.secret)["data"] == newer


def test_an_expired_certificate_is_replaced_and_leaves_the_bundle(cluster, tmp_path):
    with Installed(cluster, doorman(), tmp_path) as app:
        app.start(intervals=replace(BRISK, lifetime=timedelta(seconds=3))).stop()
        short_lived = registered(app)["clientConfig"]["caBundle"]
        replica = app.start()

        def outlived():
            trusted = registered(app)["clientConfig"]["caBundle"]
            return not trusted.startswith(short_lived[:-8]) and trusted

        trusted = cluster.eventually(outlived)
        assert call_directly(replica.port, "/", ca_bundle=trusted)[0] == 404


def test_only_the_leader_sets_the_rules_and_uninstalling_leaves_no_webhook(cluster, tmp_path):
    electing = {"leader_elect": True, "lease_timing": Timing(retry=0.1)}
    with Installed(cluster, doorman(), tmp_path) as app:
        assert not is_asked(cluster)
        old = app.start(**electing)
        cluster.eventually(old._runtime._election.won.done)
        cluster.eventually(lambda: is_asked(cluster))
        before = cluster.get(VALIDATING, app.service.configuration)
        new = app.start(doorman("!member"), **electing)
        assert cluster.get(VALIDATING, app.service.configuration) == before
        old.stop()
        cluster.eventually(lambda: registered(app)["objectSelector"])
        cluster.eventually(lambda: "Not tonight." in outcome(cluster.apply, config_map("guest")))
        # Or its pods could not be started again while it is down.
        cluster.apply(config_map(f"{app.service.name}-settings"))

        cluster.delete(VALIDATING, app.service.configuration)
        cluster.eventually(lambda: "does not exist. Apply what" in "".join(new.problems()))
        cluster.eventually(lambda: not is_asked(cluster))


def test_a_cluster_wide_webhook_on_a_built_in_kind_spares_the_system_and_the_operators_namespace():
    operator = doorman()
    entry = webhook(
        declaration_of(operator), operator._hooks[0], "pods", service=installation.Service("app", "home")
    )
    spared = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["home", "kube-system"]}
    assert entry["namespaceSelector"] == {"matchExpressions": [spared]}


def test_an_operator_that_serves_nothing_needs_no_object_and_no_rule():
    operator, service = operator_of(), installation.Service("app", "home")
    assert not installation.objects(declaration_of(operator), service, {}) + installation.served_rules(
        declaration_of(operator)
    )
    assert not installation.home_rules(declaration_of(operator), service) + installation.cluster_rules(
        declaration_of(operator), service
    )


def test_with_a_tls_dir_it_follows_the_files_and_registers_nothing(cluster, tmp_path):
    def write_files():
        pair = issue("served", issue("authority"), ["127.0.0.1"])
        (tmp_path / "tls.key").write_bytes(pair.key_pem)
        (tmp_path / "tls.crt").write_bytes(pair.certificate_pem)
        return pair.certificate_pem.decode()

    address = ("127.0.0.1", free_port())
    settings = {"tls_dir": str(tmp_path), "https": address}
    with pytest.raises(UserError, match=r"must hold a tls\.crt"), run_locally(cluster, doorman(), **settings):
        pass
    first = write_files()
    with run_locally(cluster, doorman(), **settings):
        assert ssl.get_server_certificate(address) == first and not is_asked(cluster)
        second = write_files()
        cluster.eventually(lambda: ssl.get_server_certificate(address) == second)
        asked = {"uid": "1", "operation": "CREATE", "userInfo": {}, "object": config_map("a")}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": asked}
        assert "Not tonight." in call_directly(address[1], "/validate/configmap.core", body=review)[1]


def test_an_api_server_elsewhere_is_never_told_to_call_loopback(cluster, proxy, caplog, monkeypatch):
    def elsewhere(request, body):
        return body.replace(b"127.0.0.1", b"192.0.2.1") if request.path == "/api" else body

    def failure(operator):
        with pytest.raises(UserError) as raised:
            RunningOperator(Runtime(operator, OperatorSettings(kubeconfig=proxy.kubeconfig)))._run.result(60)
        return str(raised.value)

    proxy.on_body = elsewhere
    with run_locally(cluster, doorman(operator=operator_of()), kubeconfig=proxy.kubeconfig):
        assert "Only reconciling." in caplog.text and not proxy.writes("admissionregistration")
    assert "is not on this machine" in failure(doorman())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert "needs --service NAME" in failure(doorman())
