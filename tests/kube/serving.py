"""Runs an operator's replicas as a pod would: behind a Service, under the rules that the manifests grant."""

import asyncio
import base64
import http.client
import itertools
import json
import ssl
from contextlib import ExitStack, contextmanager, suppress

import pytest
from kube.faults import edited_kubeconfig
from kube.samples import RBAC, account, manifest

from trimtab import ApiError
from trimtab.kube.client import ToolkitClient
from trimtab.kube.objects import kind_of
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.api.rbac import role_rules
from trimtab.operator.runtime.manager import Runtime
from trimtab.operator.runtime.settings import Intervals, OperatorSettings
from trimtab.operator.serving import installation
from trimtab.testing.background import Background, RunningOperator
from trimtab.testing.control_plane import free_port

BRISK = Intervals(poll=0.1, settle=0.3)
LEASES = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "patch"]}


class Installed:
    """There is no kube-proxy here, so the Service is a name for loopback, where a relay does its job."""

    def __init__(self, cluster, operator, folder, name="app"):
        self.cluster, self.operator = cluster, operator
        self.service = installation.Service(name, cluster.namespace, free_port())
        self.replicas = []
        self._folder = folder
        self._turn = itertools.count()

    def __enter__(self):
        cluster, operator, service = self.cluster, self.operator, self.service
        with ExitStack() as self._exits:
            relay = Background()
            self._exits.callback(relay.close)
            server = relay.call(asyncio.start_server(self._relay, "127.0.0.1", service.port))
            self._exits.callback(relay.loop.call_soon_threadsafe, server.close)
            wide = f"{service.name}-{service.namespace}"
            rules = [
                *role_rules(declaration_of(operator)),
                *installation.served_rules(declaration_of(operator)),
            ]
            role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": wide}
            subjects = [{"kind": "ServiceAccount", "name": service.name, "namespace": service.namespace}]
            self.binding = manifest(f"{RBAC}/ClusterRoleBinding", wide, roleRef=role, subjects=subjects)
            self._objects = [
                *installation.objects(declaration_of(operator), service, {"app": service.name}),
                manifest(
                    f"{RBAC}/ClusterRole",
                    wide,
                    rules=rules + installation.cluster_rules(declaration_of(operator), service),
                ),
                self.binding,
            ]
            self._objects[0]["spec"] = {"type": "ExternalName", "externalName": "127.0.0.1"}
            self._exits.callback(self.uninstall)
            for obj in self._objects:
                cluster.apply(obj)
            token = account(
                cluster, service.name, [LEASES, *installation.home_rules(declaration_of(operator), service)]
            )()
            self.kubeconfig = edited_kubeconfig(
                cluster.kubeconfig, self._folder / wide, user={"token": token}, namespace=cluster.namespace
            )
            self._exits = self._exits.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def start(self, operator=None, *, intervals=BRISK, wait=True, **settings):
        settings = OperatorSettings(
            kubeconfig=self.kubeconfig,
            service=self.service.name,
            service_port=self.service.port,
            https=("127.0.0.1", free_port()),
            intervals=intervals,
            **{"namespace": self.cluster.namespace, **settings},
        )
        running = self._exits.enter_context(RunningOperator(Runtime(operator or self.operator, settings)))
        running.port = settings.https[1]
        self.replicas.append(running)
        if wait:
            self.cluster.eventually(lambda: running.check() or not running._runtime._unready())
            self.set_endpoints(ready=True)
            wait_working(self.cluster, running)
        return running

    def set_endpoints(self, *, ready):
        """What the controller manager would write. Nothing connects to the address."""
        labels = {"labels": {"kubernetes.io/service-name": self.service.name}}
        endpoints = [{"addresses": ["192.0.2.1"], "conditions": {"ready": ready}}]
        kind = "discovery.k8s.io/v1/EndpointSlice"
        self.cluster.apply(manifest(kind, self.service.name, labels, addressType="IPv4", endpoints=endpoints))

    def uninstall(self):
        for obj in self._objects:
            self.cluster.delete(kind_of(obj), obj["metadata"]["name"])

    async def _relay(self, reader, writer):
        ready = [replica.port for replica in self.replicas if not replica._runtime._unready()]
        if not ready:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection(
            "127.0.0.1", ready[next(self._turn) % len(ready)]
        )
        with suppress(asyncio.CancelledError):
            await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))
        return None


async def _pipe(reader, writer):
    try:
        with suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)
    finally:
        writer.close()


def wait_working(cluster, running):
    cluster._poll(lambda: not running.problems(), 60, lambda: running.problems())


@contextmanager
def run_locally(cluster, operator, *, wait=True, **settings):
    """As `cluster.run`, with any settings and short intervals."""
    settings = {
        "kubeconfig": cluster.kubeconfig,
        "namespace": cluster.namespace,
        "intervals": BRISK,
        **settings,
    }
    with RunningOperator(Runtime(operator, OperatorSettings(**settings))) as running:
        if wait:
            wait_working(cluster, running)
        yield running


def refusal_of(action, *arguments):
    with pytest.raises(ApiError) as raised:
        action(*arguments)
    return raised.value


def outcome(action, *arguments):
    """Its result, or else its error's text."""
    try:
        return action(*arguments)
    except ApiError as error:
        return str(error)


def as_client(kubeconfig, work, **options):
    async def run():
        async with ToolkitClient(kubeconfig, **options) as client:
            return await work(client)

    return asyncio.run(run())


def call_directly(port, path, *, body=None, headers=None, ca_bundle=None, identity=None):
    """Status and text of a request to an operator's own port. `identity` is a certificate with its key."""
    tls = ssl.create_default_context(cadata=ca_bundle and base64.b64decode(ca_bundle).decode())
    tls.check_hostname = False
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    if not ca_bundle:
        tls.verify_mode = ssl.CERT_NONE
    if identity:
        tls.load_cert_chain(identity)
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)
    try:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()
