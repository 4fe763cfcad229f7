import copy

import pytest
import yaml
from kube.samples import CONFIG_MAP, kubectl
from support.caps import capped
from support.project import REPOSITORY
from support.shops import (
    DEPLOYMENT,
    MAIN,
    main,
    on,
    operation,
    parent,
    patched,
    pod,
    shops,
)

from trimtab import PermanentError, merge
from trimtab.errors import UserError
from trimtab.kube.printing import to_yaml


def test_patches_reach_children_and_their_troubles_reach_a_condition(cluster):
    def apply(reason, *patches):
        kubectl(cluster, "apply", "-f", "-", input=to_yaml([parent(*patches)]))

        def conditions(obj):
            found = {entry["type"]: entry for entry in obj["status"]["conditions"]}
            current = obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
            return current and found.get("Patched", {}).get("reason") == reason and found

        return conditions(cluster.wait("tests.trimtab.dev/v1/Shop", "a", conditions))

    def container():
        return cluster.get(DEPLOYMENT, "web")["spec"]["template"]["spec"]["containers"][0]

    cluster.run(shops())
    limits = main(resources={"limits": {"memory": "1Gi"}}, env=[{"name": "EXTRA", "value": "$$(kept)"}])
    apply(
        "Applied",
        limits,
        operation("replace", f"{MAIN}/env/0/value", "b"),
        main(livenessProbe={"$patch": "delete"}),
    )
    good = container()
    assert good["resources"] == {"limits": {"memory": "1Gi"}} and "livenessProbe" not in good
    assert [entry.get("value") for entry in good["env"]] == ["b", None, "$$(kept)"]

    label = on("ConfigMap", metadata={"labels": {"team": "x"}})
    found = apply("PatchFailed", main(image="other:1"), label)
    assert found["Patched"]["message"] == (
        "patches[0] failed on Deployment/web: this operator does not let a patch change "
        "spec.template.spec.containers[main].image."
    )
    assert found["Ready"]["reason"] == "PatchFailed"
    assert cluster.eventually(lambda: cluster.events("a"))[0]["message"] == found["Patched"]["message"]
    assert container() == good and cluster.get(CONFIG_MAP, "settings")["metadata"]["labels"]["team"] == "x"

    found = apply("PatchFailed", main(resources={"limits": {"memory": "lots"}}))
    assert (
        found["Patched"]["message"].startswith("The server refused Deployment/web:") and container() == good
    )

    found = apply("NoMatch", limits, {**label, "name": "setings"})
    assert "patches[1] matches nothing: there is no ConfigMap/setings." in found["Patched"]["message"]
    assert found["Ready"]["reason"] == "Waiting" and container()["env"][0]["value"] == "a"

    apply(None)
    assert (
        container()["resources"] == {}
        and "team" not in cluster.get(CONFIG_MAP, "settings")["metadata"]["labels"]
    )


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"kind": "Deployment"}, "it needs either merge or jsonPatch"),
        (
            operation("remove", "/spec/nothing/here"),
            "(remove /spec/nothing/here) names a place that does not exist",
        ),
        (on("Deployment", metadata={"labels": {"backup": True}}), "labels.backup must be a string"),
        (on("Deployment", metadata={"labels": "x"}), "metadata.labels must be a map"),
        (operation("replace", "spec.replicas", 2), "Write a path with slashes"),
        (operation("add", "/metadata/annotations/a", "b"), "Use merge"),
        (pod(containers=[{"name": "mian", "env": []}]), 'No container is named "mian". There is main.'),
        (pod(containers=[{"resources": {}}]), "Give each container a name of its own. There is main."),
        (operation("shout", "/spec"), "is not an operation"),
        (operation("replace", "", 3), "its result is not an object"),
        (
            {
                "kind": "Deployment",
                "jsonPatch": [{"op": "copy", "from": "", "path": f"/{n}"} for n in range(99)],
            },
            "makes the object too large",
        ),
    ],
)
def test_a_patch_that_cannot_be_applied_says_why(patch, message):
    with pytest.raises(UserError, match=r"patches\[0\] failed on Deployment/web") as failure:
        patched(patch)
    assert message in str(failure.value)


def test_the_manuals_patches_apply():
    page = (REPOSITORY / "docs/operators/patch.md").read_text()
    example = yaml.safe_load(page.partition("```yaml")[2].partition("```")[0])
    spec = patched(*example["spec"]["patches"])["Deployment/web"]["spec"]["template"]["spec"]
    assert (spec["nodeSelector"], spec["containers"][0]["env"][0]["value"]) == ({"pool": "large"}, "debug")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else "x"


@capped(seconds=10)
def test_patches_that_would_cost_too_much_are_refused():
    doubling = operation("copy", f"{MAIN}/env/-", f"{MAIN}/env")
    variables = [main(env=[{"name": f"V{n}_{m}", "value": "x"} for m in range(9)]) for n in range(100)]
    for patches, message in [
        ([doubling] * 100, "too large"),
        (variables, "too large"),
        ([pod(affinity=nested(100))], "nested too deeply"),
        ([pod()] * 101, r"spec\.patches: there are 101, and the limit is 100"),
        ([*variables[:40], pod(hostNetwork=True), *variables[40:50]], r"patches\[40\].*hostNetwork"),
    ]:
        with pytest.raises((UserError, PermanentError), match=message):
            patched(*patches)


def test_only_a_star_is_a_wildcard_in_a_name():
    label = on("ConfigMap", metadata={"labels": {"team": "x"}})
    for name, matches in {"s*s": True, "setting?": False, "[s]ettings": False}.items():
        assert ("team" in str(patched({**label, "name": name})["ConfigMap/settings"])) == matches


def test_merge_goes_by_list_keys_and_changes_neither_side():
    base = {
        "ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}],
        "tolerations": [{"key": "a"}],
        "args": ["a"],
    }
    patch = {
        "ports": [{"port": 53, "protocol": "UDP", "name": "dns"}],
        "tolerations": [{"key": "b"}],
        "args": [],
    }
    originals = copy.deepcopy((base, patch))
    assert merge(base, patch) == {
        "ports": [{"port": 53}, {"port": 53, "protocol": "UDP", "name": "dns"}],
        "tolerations": [{"key": "a"}, {"key": "b"}],
        "args": [],
    }
    assert (base, patch) == originals
