"""A list that is edited through a version whose items lack a field."""

import secrets

import pytest
from kube.samples import manifest
from kube.serving import run_locally

from trimtab import Desired, Model, Operator, Resource
from trimtab.operator.crd.build import CRD


class OldRoute(Model):
    name: str | None = None
    port: int


class Route(OldRoute):
    tls: bool = False


class OldSpec(Model):
    routes: list[OldRoute]


class Spec(Model):
    routes: list[Route]


@pytest.fixture
def edit(cluster):
    """Stores routes as v2, replaces them through v1, and gives the port and `tls` of each as v2."""
    group = f"g{secrets.token_hex(4)}.trimtab.dev"

    class Old(Resource[OldSpec, Model], group=group, version="v1", kind="Router"):
        pass

    class Router(Resource[Spec, Model], group=group, version="v2"):
        pass

    def converter(kind, spec):
        def convert(given):
            routes = [route.model_dump(include={"name", "port"}) for route in given.spec.routes]
            routes.sort(key=lambda route: route["port"] if given.name == "sorted" else 0)
            return kind(name=given.name, spec=spec(routes=routes))

        return convert

    operator = Operator("routers")
    operator.reconciler(Router)(lambda router, context: Desired())
    operator.converter(Old, Router)(converter(Router, Spec))
    operator.converter(Router, Old)(converter(Old, OldSpec))

    def run(name, before, after):
        cluster.apply(manifest(f"{group}/v2/Router", name, spec={"routes": before}))
        cluster.patch(f"{group}/v1/Router", name, {"spec": {"routes": after}})
        return [(route.port, route.tls) for route in cluster.get(Router, name).spec.routes]

    with run_locally(cluster, operator):
        yield run
        cluster.delete(CRD, f"routers.{group}")
        cluster.wait_gone(CRD, f"routers.{group}")


def test_the_items_that_remain_keep_their_fields_and_no_other_gains_them(edit):
    named = [{"name": "a", "port": 1, "tls": True}, {"name": "b", "port": 2}]
    moved = [{"name": "c", "port": 3}, {"name": "b", "port": 2}, {"name": "a", "port": 9}]
    assert edit("moved", named, moved) == [(3, False), (2, False), (9, True)]
    assert edit("replaced", named, [{"name": "c", "port": 1}, moved[1]]) == [(1, False), (2, False)]

    plain = [{"port": 2}, {"port": 1, "tls": True}]
    assert edit("removed", plain, [{"port": 1}]) == [(1, True)]
    assert edit("in-place", plain, [{"port": 2}, {"port": 9}]) == [(2, False), (9, True)]
    assert edit("sorted", plain, [{"port": 2}]) == [(2, False)]
