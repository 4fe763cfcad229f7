"""An aggregated API: two kinds that kubectl can list, of which nothing is stored in the cluster."""

from typing import Any

from trimtab import Model, Operator, Request, Resource

GROUP, VERSION = "farm.example.com", "v1alpha"


class LlamaSpec(Model):
    weight: int
    """In kilograms."""
    height: int
    """At the shoulder, in centimetres."""


class Llama(
    Resource[LlamaSpec, Model],
    group=GROUP,
    version=VERSION,
    scope="Cluster",
    columns={"Weight": "spec.weight", "Height": "spec.height"},
):
    """One of a fixed herd."""


class FarmPodSpec(Model):
    containers: int
    """How many containers the Pod has, not counting its init containers."""


class FarmPod(
    Resource[FarmPodSpec, Model], group=GROUP, version=VERSION, columns={"Containers": "spec.containers"}
):
    """A Pod, as the farm sees it now."""


HERD = [
    Llama(name="cusco", labels={"coat": "brown"}, spec=LlamaSpec(weight=160, height=118)),
    Llama(name="puno", labels={"coat": "white"}, spec=LlamaSpec(weight=135, height=109)),
    Llama(name="sucre", labels={"coat": "brown"}, spec=LlamaSpec(weight=182, height=121)),
]

operator = Operator("farm")


# With no "get" function, one object is picked from the list.
@operator.api(Llama, "list")
def list_llamas(request: Request) -> list[Llama]:
    return HERD


@operator.api(FarmPod, "list", permissions={"pods": ["list"]})
async def list_farm_pods(request: Request) -> list[FarmPod]:
    return [farm_pod(pod) for pod in await request.client.list("v1/Pod", request.namespace)]


@operator.api(FarmPod, "get", permissions={"pods": ["get"]})
async def get_farm_pod(name: str, request: Request) -> FarmPod | None:
    prefix, _, pod_name = name.partition("-")
    if prefix != "farm" or not pod_name:
        return None
    pod = await request.client.get("v1/Pod", pod_name, request.namespace)
    return farm_pod(pod) if pod else None


def farm_pod(pod: dict[str, Any]) -> FarmPod:
    metadata = pod["metadata"]
    return FarmPod(
        name=f"farm-{metadata['name']}",
        namespace=metadata["namespace"],
        labels=metadata.get("labels", {}),
        created=metadata.get("creationTimestamp"),
        spec=FarmPodSpec(containers=len(pod["spec"]["containers"])),
    )
