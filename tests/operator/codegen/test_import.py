import asyncio
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from kube.samples import gadget, kubectl, manifest, operator_of
from lightkube.models.meta_v1 import ObjectMeta
from support.operator_manual import as_module, block
from support.shipping import operator_command, refusal

from trimtab import Client, Desired, Operator, UserError
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.api.rbac import guessed_plurals
from trimtab.operator.packaging.access import declared_rules
from trimtab.testing import reconcile_once

CRDS = Path(__file__).with_name("crds.yaml")
TRELLIS = "garden.example.com/v1/Trellis"
SPEC = {
    "height": 2,
    "wood": 'it\'s "pine"\\',
    "note": None,
    "code": "é",
    "lean": 0.5,
    "port": "80",
    "planted": "2030-01-02T03:04:05Z",
    "key": "AAE=",
    **dict.fromkeys(("from", "snake_case", "_hidden", "schema", "model_config", "str", "URL"), "text"),
    "max-age": 0,
    "list": [],
    "anything": [1, {"a": None}],
    "free": {"known": False, "unknown": {"deep": 1}},
    "template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "b"}},
    "vines": [{"name": "a", "colours": ["red"]}, {"number": 1}],
    "beds": {"north": {"width": 3}},
}


@pytest.fixture(scope="module")
def source():
    return operator_command("import", CRDS).stdout


@pytest.fixture(scope="module")
def garden(source):
    return as_module("cert_manager", source)


def test_an_object_goes_through_its_class_and_the_api_server_unchanged(cluster, source, garden):
    kubectl(cluster, "apply", "-f", CRDS)
    kubectl(cluster, "wait", "--for=condition=Established", "crd/trellisworks.garden.example.com")
    flags = ["--kubeconfig", cluster.kubeconfig]
    installed = as_module("installed", operator_command("import", "garden.example.com", *flags).stdout)
    assert 'Did you mean "trellis"?' in refusal("import", "Trelis", *flags)
    cluster.apply(manifest(TRELLIS, "plain", spec=SPEC))

    async def copy(module):
        async with Client(cluster.kubeconfig) as client:
            read = await client.get(module.Trellis, "plain")
            named = ObjectMeta(name=module.__name__.replace("_", "-"))
            return await client.apply(module.Trellis(metadata=named, spec=read.spec))

    for module in (garden, installed):
        made = asyncio.run(copy(module))
        assert (made.spec.from_, made.spec.max_age, made.spec.planted.year) == ("text", 0, 2030)
        assert isinstance(made.metadata, ObjectMeta) and made.metadata.creationTimestamp.year > 2000
        assert cluster.get(TRELLIS, made.metadata.name)["spec"] == SPEC


def test_a_default_is_left_to_the_server_and_rbac_needs_no_guess(garden):
    spec = garden.TrellisSpec(height=1, note="a", from_="b")
    child = garden.Trellis(metadata=ObjectMeta(name="a"), spec=spec)
    operator = operator_of(lambda *_: Desired(children=[child]), owns=[garden.Trellis])
    made = reconcile_once(operator, gadget()).children["Trellis/a"]
    assert made["spec"] == {"height": 1, "note": "a", "from": "b"} and "namespace" not in made["metadata"]
    declared = declaration_of(operator)
    assert [rule["resources"] for rule in declared_rules(declared)[1]] == [["trellisworks"]]
    assert guessed_plurals(declared) == {} and TRELLIS not in declared.resources


def test_what_a_newer_crd_adds_can_be_read_but_not_written_by_mistake(garden):
    newer = {"height": 1, "note": "", "wood": "teak", "added": 1, "vines": [{"colours": ["blue"]}]}
    spec = garden.Trellis.from_object(manifest(TRELLIS, "a", spec=newer)).spec
    assert (spec.wood, spec.vines[0].colours) == ("teak", ["blue"])
    with pytest.raises(UserError, match=r"spec\.height"):
        garden.Trellis.from_object(manifest(TRELLIS, "a", spec={**newer, "height": "tall"}))
    with pytest.raises(ValueError, match="wood"):
        garden.TrellisSpec(height=1, note="", wood="teak")
    with pytest.raises(UserError, match='Did you mean "height"'):
        garden.TrellisSpec(hieght=1, note="")


@pytest.mark.parametrize(
    ("spec", "path"),
    [({"vines": [{"nmae": "a"}]}, "spec.vines[0].nmae"), ({"beds": {"a": {"wdth": 1}}}, "spec.beds.a.wdth")],
)
def test_a_dict_is_checked_against_the_imported_class(garden, spec, path):
    child = manifest(TRELLIS, "a", spec=SPEC | spec)
    with pytest.raises(UserError) as caught:
        reconcile_once(operator_of(lambda *_: Desired(children=[child]), owns=[garden.Trellis]), gadget())
    assert f'unknown field "{path}"' in str(caught.value)


def test_the_manuals_examples_run_and_mypy_finds_a_misspelt_field(garden, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cert-manager.crds.yaml").write_bytes(CRDS.read_bytes())
    for _ in range(2):  # It replaces its own file.
        operator_command(*shlex.split(block("typed-kinds.md", "operator import"))[2:])
    first, second = block("typed-kinds.md", "class AppSpec"), block("typed-kinds.md", "CertificateSpec(")
    app = as_module("typed_app", first)
    certified = as_module("certified", second, App=app.App, operator=Operator("certified"))
    outcome = reconcile_once(certified.operator, app.App(name="a", spec=app.AppSpec(image="a")))
    assert outcome.children["Certificate/a"]["spec"]["issuerRef"] == {"name": "letsencrypt"}

    Path("app.py").write_text(first)
    Path("certified.py").write_text(f"from app import App, operator\n{second}")
    Path("wrong.py").write_text(
        "from lightkube.resources.apps_v1 import Deployment\n"
        "from cert_manager import Trellis, TrellisSpec\nimport trimtab\n"
        "async def wrong(context: trimtab.Context) -> None:\n"
        "    context.children(Deployment)[0].spec.replcas\n"
        "    (await context.client.list(Trellis))[0].sepc\n"
        "    TrellisSpec(height=1, note=None, from_='a', wood='teak')\n"
    )
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        f"--cache-dir={CRDS.parents[3] / '.mypy_cache'}",
        ".",
    ]
    errors = [
        line
        for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        if ": error" in line
    ]
    assert [line.split(": ")[0] for line in errors] == ["wrong.py:5", "wrong.py:6", "wrong.py:7"], errors


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda crd: crd.update(kind="ConfigMap"), [], "there is no CustomResourceDefinition"),
        (lambda crd: crd.update(apiVersion="apiextensions.k8s.io/v1beta1"), [], "must have apiVersion"),
        (lambda crd: crd["spec"].pop("names"), [], "missing required field `names`"),
        (lambda crd: crd["spec"]["names"].update(kind='A"); import os #'), [], "not a valid CRD"),
        (lambda crd: crd["spec"]["names"].update(plural='a"'), [], "spec.names.plural"),
        (
            lambda crd: crd["spec"]["versions"][1]["schema"]["openAPIV3Schema"].update(properties=[1]),
            [],
            "a map",
        ),
        (lambda crd: None, ["--version", "v3"], "It serves: v2alpha1, v1."),
        (lambda crd: None, ["-o", "crd.yaml"], "trimtab did not generate this"),
        (lambda crd: crd["spec"].update(group="other.example.com"), [CRDS], "another kind called Trellis"),
    ],
)
def test_bad_input_is_refused_with_its_place(tmp_path, monkeypatch, change, flags, message):
    monkeypatch.chdir(tmp_path)
    crd = list(yaml.safe_load_all(CRDS.read_text()))[1]
    change(crd)
    Path("crd.yaml").write_text(yaml.safe_dump(crd))
    said = refusal("import", "crd.yaml", *flags)
    assert message in said and "crd.yaml" in said
