"""An old child stays until its successor is written."""

import pytest
from kube.samples import CONFIG_MAP, GADGET, config_map, deployment, gadget, job, operator_of
from kube.serving import as_client

from trimtab import Child, Desired
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.preview.plan import preview

DEPLOYMENT, JOB = "apps/v1/Deployment", "batch/v1/Job"
KINDS = [CONFIG_MAP, DEPLOYMENT, JOB]


def web(name, settings):
    return deployment(name, envFrom=[{"configMapRef": {"name": settings}}])


def by_value(**passes):
    return operator_of(lambda parent, _: Desired(children=passes[parent.spec.value]), owns=KINDS)


def step(cluster, value):
    """The children that exist after a pass with this value."""
    generation = cluster.apply(gadget(value=value))["metadata"]["generation"]
    cluster.wait(GADGET, "a", lambda obj: obj["status"]["observedGeneration"] == generation)
    found = (obj for kind in KINDS for obj in cluster.list(kind, labels="trimtab.dev/operator"))
    return {obj["metadata"]["name"] for obj in found if "deletionTimestamp" not in obj["metadata"]}


FIRST = [config_map("settings-1"), web("web", "settings-1")]


@pytest.mark.parametrize("name", ["web", "frontend"], ids=["changed", "renamed"])
def test_a_workload_and_what_it_uses_stay_while_its_successor_is_held(cluster, name):
    settings, newer = config_map("settings-2"), web(name, "settings-2")
    held = [settings, job("migrate-2"), Child(newer, after=["Job/migrate-2"])]
    cluster.run(
        by_value(one=[*FIRST, config_map("unused"), job("migrate-1")], two=held, free=[settings, newer])
    )
    step(cluster, "one")
    assert step(cluster, "two") == {"settings-1", "web", "settings-2", "migrate-2"}
    assert step(cluster, "free") == {"settings-2", name}


@pytest.mark.parametrize("name", ["web", "frontend"], ids=["changed", "renamed"])
@pytest.mark.parametrize("fault", ["mistyped", "refused", "refused last"])
def test_a_workload_keeps_its_settings_while_the_new_ones_fail(cluster, name, fault):
    good, newer = config_map("settings-2"), web(name, "settings-2")
    bad = {**good, "data": {"port": 80} if fault == "mistyped" else {"not a key": ""}}
    broken = [newer, bad] if fault == "refused last" else [bad, newer]
    cluster.run(by_value(one=FIRST, two=broken, again=broken, mended=[good, newer]))
    step(cluster, "one")
    for value in ("two", "again"):
        assert step(cluster, value) >= {"settings-1", "web"}
    if fault != "refused last":  # There the workload is written before the refusal is known.
        assert "settings-2" not in str([each["spec"] for each in cluster.list(DEPLOYMENT)])
    assert step(cluster, "mended") == {"settings-2", name}


def test_a_held_child_does_not_keep_the_predecessor_of_the_one_that_it_waits_for(cluster):
    two = [deployment("api-2"), Child(web("web-2", "api-1"), after=["Deployment/api-2"])]
    cluster.run(by_value(one=[deployment("api-1"), web("web-1", "api-1")], two=two))
    step(cluster, "one")
    assert step(cluster, "two") == {"api-2", "web-1"}


def test_a_new_workload_with_a_similar_name_is_not_taken_for_the_successor(cluster):
    two = [deployment("web-metrics"), job("migrate"), Child(deployment("shop"), after=["Job/migrate"])]
    cluster.run(by_value(one=[deployment("web")], two=two))
    step(cluster, "one")
    assert "web" in step(cluster, "two")


def test_a_plan_shows_what_is_pruned_once_the_held_child_is_written(cluster):
    with cluster.run(by_value(one=FIRST)):
        step(cluster, "one")
    newer = by_value(one=[job("migrate"), Child(deployment("frontend"), after=["Job/migrate"])])
    report = as_client(
        cluster.kubeconfig, lambda client: preview(declaration_of(newer), client, [], cluster.namespace, "")
    )
    deleted = {change.name for change in report.parents[0].changes if change.action == "delete"}
    assert deleted == {"settings-1", "web"}
