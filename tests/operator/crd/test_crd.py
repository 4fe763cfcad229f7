import asyncio
import contextlib
import enum
from collections.abc import Callable
from datetime import datetime
from string import ascii_lowercase
from typing import Annotated, Any, Literal

import pytest
from kube.samples import (
    CONFIG_MAP,
    config_map,
    kubectl,
    manifest,
    operator_of,
)
from pydantic import Field, SecretStr, create_model

from trimtab import ApiError, Client, Desired, Immutable, ListKey, Model, Resource, Rule
from trimtab.errors import UserError
from trimtab.kube.printing import to_yaml
from trimtab.operator.crd.build import CRD
from trimtab.operator.crd.install import install_crd
from trimtab.operator.crd.schema import structural_schema


class Tier(enum.StrEnum):
    SMALL = "small"
    LARGE = "large"


class Port(Model):
    port_name: str = Field(max_length=15)
    number: int = 80


class Disk(Model):
    size: str = "1Gi"
    note: str | None = None


class ServerSpec(Model, rules=[Rule("self.replicas <= self.maxReplicas", "replicas exceeds maxReplicas")]):
    replicas: int = Field(1, ge=0)
    """How many copies run."""
    max_replicas: int = Field(5, gt=0, lt=100)
    tier: Tier = Tier.SMALL
    mode: Literal["y"] = "y"
    fallback: Tier | None = Tier.SMALL
    tolerance: str = "1e-5"
    code: Annotated[str, Field(pattern=r"^[a-z(?=]+$"), Rule("self != 'root'", "is reserved")] | None = None
    namespace: Annotated[str | None, Immutable()] = None
    boot: Annotated[Disk, Immutable()] = Disk()
    scratch: Disk = Disk()
    surge: int | str = "25%"
    limit: int | None = 10
    weights: dict[str, float] = Field(default_factory=dict)
    extra: dict[str, Any] = Field(default_factory=dict)
    anything: Any = None
    zones: set[str] = Field(default_factory=set)
    ports: Annotated[list[Port], ListKey("port_name")] = Field(default_factory=list)
    starts: datetime | None = None


class ServerStatus(Model):
    replicas: int
    selector: str = ""


class Server(
    Resource[ServerSpec, ServerStatus],
    group="tests.trimtab.dev",
    version="v1alpha1",
    scope="Cluster",
    short_names=["srv"],
    columns={"Tier": "spec.tier", "Most": "spec.maxReplicas"},
    scale=("spec.replicas", "status.replicas", "status.selector"),
):
    """A server with a bit of everything."""


SERVER = "tests.trimtab.dev/v1alpha1/Server"


@pytest.fixture
def apply(cluster):
    """Its CRD goes in as printed YAML, through kubectl."""
    kubectl(cluster, "apply", "-f-", input=to_yaml([Server.__crd__]))

    def reconcile(server, _):
        return Desired(
            children=[config_map("a", namespace=cluster.namespace)]
            if server.name == cluster.namespace
            else [],
            status=ServerStatus(replicas=server.spec.replicas),
        )

    cluster.run(operator_of(reconcile, kind=Server))
    yield lambda **spec: cluster.apply(manifest(SERVER, cluster.namespace, spec=spec))
    cluster._background.call(cluster._client.delete(SERVER, cluster.namespace))


def test_the_server_applies_defaults_and_keeps_free_form_values(cluster, apply):
    given = {
        "surge": 2,
        "extra": {"a": [{"b": 1}]},
        "anything": [1, "x"],
        "weights": {"a": 0.5},
        "limit": None,
        "fallback": None,
    }
    stored = apply(**given)["spec"]
    assert (
        stored.items()
        >= {**given, "maxReplicas": 5, "mode": "y", "tolerance": "1e-5", "boot": {"size": "1Gi"}}.items()
    )
    assert cluster.wait(Server, cluster.namespace).spec == ServerSpec(**given)
    assert cluster.get(CONFIG_MAP, "a")["metadata"]["ownerReferences"][0]["kind"] == "Server"


def test_the_server_enforces_the_model(apply):
    apply(scratch={"size": "1Gi"})
    apply(scratch={"size": "2Gi"})  # The same model as `boot`, and not immutable here.
    for spec, message in [
        ({"replicas": -1}, "greater than or equal to 0"),
        ({"maxReplicas": 100}, "less than 100"),
        ({"tier": "huge"}, "Unsupported value"),
        ({"fallback": "huge"}, "Unsupported value"),
        ({"code": "UPPER"}, "should match"),
        ({"code": "root"}, "is reserved"),
        ({"replicas": 6}, "replicas exceeds maxReplicas"),
        ({"boot": {"size": "2Gi"}}, "is immutable"),
        ({"namespace": "added"}, "namespace is immutable"),
        ({"zones": ["a", "a"]}, "uplicate"),
        ({"ports": [{"portName": "a"}, {"portName": "a"}]}, "uplicate"),
        ({"starts": "tomorrow"}, "date-time"),
    ]:
        with pytest.raises(ApiError, match=message):
            apply(**spec)


def test_kubectl_explains_lists_scales_and_waits(cluster, apply):
    apply()
    kubectl(cluster, "scale", f"servers/{cluster.namespace}", "--replicas=3")
    kubectl(cluster, "wait", f"servers/{cluster.namespace}", "--for=condition=Ready", "--timeout=60s")
    assert cluster.get(Server, cluster.namespace).status.replicas == 3
    heading, row = (line.split() for line in kubectl(cluster, "get", "srv", cluster.namespace).splitlines())
    assert (heading, row[1:4]) == (["NAME", "READY", "TIER", "MOST", "AGE"], ["True", "small", "5"])

    def explanation():
        # The server publishes a CRD's schema some time after it serves the kind.
        with contextlib.suppress(AssertionError):
            return kubectl(cluster, "explain", "servers.spec.replicas")

    assert "How many copies run." in cluster.eventually(explanation, timeout=150)


class Tree(Model):
    branches: list["Tree"]


class Pinned(Model):
    name: Annotated[str, Immutable()]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (Tree, r"\.branches\[\*\] .* contains itself"),
        (Port | Disk, "only union"),
        (tuple[int, str], "tuple"),
        (SecretStr, "name of a Secret"),
        (Callable[[], int], "no JSON form"),
        (Literal[1, "a"], "one type"),
        (Annotated[list[Port], ListKey("nope")], '"nope"'),
        (list[Pinned], "needs a ListKey"),
        (Annotated[Any, Immutable()], "Give it a type"),
        (Annotated[str, Field(pattern=r"a\u0041")], "RE2"),
    ],
)
def test_a_model_that_cannot_be_a_crd_is_refused_at_import_naming_the_field(annotation, message):
    spec = create_model("Spec", __base__=Model, the_field=(annotation, ...))
    with pytest.raises(UserError, match=rf"^Bad\.spec\.theField.*{message}"):

        class Bad(Resource[spec, Model], group="example.com", version="v1"):
            pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "nodots"}, "must be a domain"),
        ({"version": "1"}, "like v1"),
        ({"columns": {"Most": "spec.max_replicas"}}, "there is: replicas, maxReplicas"),
        ({"scale": ("spec.tier", "status.replicas")}, '"spec.tier" does not fit'),
    ],
)
def test_a_bad_class_option_is_refused_at_import(options, message):
    with pytest.raises(UserError, match=message):

        class Bad(Resource[ServerSpec, ServerStatus], **{"group": "example.com", "version": "v1", **options}):
            pass


def test_a_default_that_holds_a_set_gives_the_same_crd_in_every_process():
    spec = create_model("Spec", __base__=Model, groups=(list[set[str]], [set(ascii_lowercase)]))
    assert structural_schema(spec, "")["properties"]["groups"]["default"] == [list(ascii_lowercase)]


def test_an_older_crd_never_replaces_a_newer(cluster):
    group = f"{cluster.namespace}.trimtab.dev"

    def install(revision, *names):
        spec = create_model("Spec", __base__=Model, **dict.fromkeys(names, (int, 0)))

        class Thing(Resource[spec, Model], group=group, version="v1", revision=revision):
            pass

        async def run():
            async with Client(cluster.kubeconfig) as client:
                await install_crd(client, Thing.__crd__)

        asyncio.run(run())
        schema = cluster.get(CRD, f"things.{group}")["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        return "".join(schema["properties"]["spec"]["properties"])

    assert [install(1, "a"), install(1, "a", "b"), install(1, "a")] == ["a", "ab", "ab"]
    assert [install(2, "b"), install(1, "a", "b")] == ["b", "b"]


@pytest.mark.parametrize(
    ("annotation", "field", "message"),
    [
        (int, Field(default=11, le=10), "11, is invalid.*less than or equal to 10"),
        (float | None, Field(default=0, gt=0.5), "greater than 0.5"),
        (str, Field(default="A", pattern="^[a-z]$"), "should match"),
        (list[int], Field(default=[], min_length=1), "at least 1 item"),
        (Literal["a", "b"], "c", "not one of its choices"),
    ],
)
def test_a_default_outside_its_own_bounds_is_refused_at_import(annotation, field, message):
    spec = create_model("Spec", __base__=Model, the_field=(annotation, field))
    with pytest.raises(UserError, match=rf"^Bad\.spec\.theField.*{message}"):

        class Bad(Resource[spec, Model], group="example.com", version="v1"):
            pass
