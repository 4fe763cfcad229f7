"""Objects and operators that many tests share."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from pydantic import field_validator

from trimtab import Desired, Model, Operator, Resource
from trimtab.operator.runtime.manager import Runtime
from trimtab.operator.runtime.settings import OperatorSettings
from trimtab.testing.background import RunningOperator

CONFIG_MAP, SECRET = "v1/ConfigMap", "v1/Secret"
RBAC = "rbac.authorization.k8s.io/v1"
GADGET = "tests.trimtab.dev/v1/Gadget"
WIDGET_APP = Path(__file__).parents[2] / "examples/operators/widget.py"


class GadgetSpec(Model):
    value: str = "one"
    parts: list[str] | None = None

    @field_validator("value")
    @classmethod
    def _beyond_the_schema(cls, value):
        if value == "invalid":
            raise ValueError("is not a usable value")
        return value


class GadgetStatus(Model):
    seen: str | None = None
    external_id: str | None = None


class Gadget(Resource[GadgetSpec, GadgetStatus], group="tests.trimtab.dev", version="v1"):
    """Whatever a test needs it to be."""


def gadget(name="a", **spec):
    return Gadget(name=name, spec=GadgetSpec.model_construct(**spec))


def manifest(kind, name, metadata=None, **body):
    api_version, _, bare = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": bare, "metadata": {"name": name, **(metadata or {})}, **body}


def config_map(name, value="one", **metadata):
    return manifest(CONFIG_MAP, name, metadata, data={"value": value})


def pod_spec(image="app:1", **container):
    return {"containers": [{"name": "main", "image": image, **container}]}


def job(name, image="app:1"):
    template = {"spec": {**pod_spec(image), "restartPolicy": "Never"}}
    return manifest("batch/v1/Job", name, spec={"backoffLimit": 0, "template": template})


def deployment(name, **container):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**container)}
    return manifest(
        "apps/v1/Deployment", name, spec={"selector": {"matchLabels": {"app": name}}, "template": template}
    )


def copy_value(parent, _):
    """One ConfigMap for each of the Gadget's parts, or else one with its name."""
    names = [parent.name] if parent.spec.parts is None else parent.spec.parts
    children = [config_map(name, parent.spec.value) for name in names]
    return Desired(children=children, status=GadgetStatus(seen=parent.spec.value))


def operator_of(reconcile=copy_value, *, name="gadgets", kind=Gadget, cleanup=None, **declared):
    operator = Operator(name)
    operator.reconciler(kind, **{"owns": [CONFIG_MAP], **declared})(reconcile)
    if cleanup:
        operator.cleanup(kind)(cleanup)
    return operator


def ready_of(parent):
    return {condition.type: condition for condition in parent.conditions}["Ready"]


def wait_reason(cluster, reason, name="a"):
    """The Ready condition, once it has that reason for the current spec."""

    def current(obj):
        return [
            entry
            for entry in obj["status"]["conditions"]
            if (entry["type"], entry["reason"], entry["observedGeneration"])
            == ("Ready", reason, obj["metadata"]["generation"])
        ]

    return current(cluster.wait(GADGET, name, current))[0]


def wait_value(cluster, name, value, namespace=None):
    return cluster.wait(CONFIG_MAP, name, lambda child: child["data"]["value"] == value, namespace=namespace)


def wait_idle(cluster, running):
    """Until it has nothing queued, running or to retry."""
    queues = [controller.queue for controller in running._runtime._controllers]

    async def idle():
        return not any(len(queue) or queue.active or queue.failures for queue in queues)

    cluster.eventually(lambda: running._background.call(idle()))


@contextmanager
def run_with(cluster, operator, kubeconfig, *, wait=True, **settings):
    runtime = Runtime(
        operator, OperatorSettings(kubeconfig=kubeconfig, namespace=cluster.namespace, **settings)
    )
    with RunningOperator(runtime) as running:
        if wait:
            cluster.eventually(lambda: not running.problems())
        yield running


def account(cluster, name, rules):
    """A service account with these rules. Returns a function that makes its tokens."""
    cluster.apply(manifest("v1/ServiceAccount", name))
    cluster.apply(manifest(f"{RBAC}/Role", name, rules=rules))
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": cluster.namespace}]
    cluster.apply(manifest(f"{RBAC}/RoleBinding", name, roleRef=role, subjects=subjects))
    return lambda: kubectl(cluster, "create", "token", name).strip()


def kubectl(cluster, *arguments, input=None):
    command = [
        cluster._plane.program("kubectl"),
        f"--kubeconfig={cluster.kubeconfig}",
        "-n",
        cluster.namespace,
    ]
    cache = f"--cache-dir={cluster.kubeconfig.parent / 'kubectl-cache'}"
    done = subprocess.run([*command, cache, *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def trimtab(*arguments):
    return [sys.executable, "-m", "trimtab", *map(str, arguments)]


@contextmanager
def process(command, log, **options):
    with (
        log.open("w") as output,
        subprocess.Popen(command, **{"stdout": output, "stderr": output, **options}) as started,
    ):
        try:
            yield started
        finally:
            started.kill()
