import asyncio
import json
import secrets
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kube.samples import kubectl, manifest, ready_of
from kube.serving import Installed, as_client, outcome, refusal_of, run_locally
from pydantic import field_validator

from trimtab import Desired, Model, Operator, PermanentError, Resource
from trimtab.errors import UserError
from trimtab.kube.printing import to_yaml
from trimtab.operator.api.crds import crds
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.crd.build import CRD
from trimtab.operator.logs.formatting import ReadableFormatter
from trimtab.operator.serving import installation
from trimtab.operator.serving.conversion import convert


class OldSpec(Model):
    address: str
    size: int = 1

    @field_validator("address")
    @classmethod
    def _has_a_port(cls, address):
        if ":" not in address:
            raise ValueError("needs a port")
        return address


class OldStatus(Model):
    seen: str | None = None


class NewSpec(Model):
    host: str
    port: int
    replicas: int = 1
    tls: bool = False
    zone: str | None = None


class NewStatus(Model):
    seen_by: str | None = None


def release(group):
    """The classes of one kind, and its operator's three releases."""

    class RelayV1(Resource[OldSpec, OldStatus], group=group, version="v1", kind="Relay"):
        pass

    class Relay(Resource[NewSpec, NewStatus], group=group, version="v2"):
        pass

    class Alone(Resource[NewSpec, NewStatus], group=group, version="v2", kind="Relay", revision=2):
        pass

    def up(old):
        host, _, port = old.spec.address.rpartition(":")
        spec = NewSpec(host=host, port=int(port), replicas=old.spec.size)
        return Relay(name=old.name, spec=spec, status=NewStatus(seen_by=old.status and old.status.seen))

    def down(new):
        spec = OldSpec(address=f"{new.spec.host}:{new.spec.port}", size=new.spec.replicas)
        return RelayV1(name=new.name, spec=spec, status=OldStatus(seen=new.status and new.status.seen_by))

    def operator(kind, status, *, converts=False):
        made = Operator("relays")
        made.reconciler(kind)(lambda parent, context: Desired(status=status))
        if converts:
            made.converter(RelayV1, Relay)(up)
            made.converter(Relay, RelayV1)(down)
        return made

    return SimpleNamespace(
        Old=RelayV1,
        New=Relay,
        v1=f"{group}/v1/Relay",
        v2=f"{group}/v2/Relay",
        crd=f"relays.{group}",
        first=operator(RelayV1, OldStatus(seen="first")),
        cautious=operator(RelayV1, OldStatus(seen="cautious"), converts=True),
        second=operator(Relay, NewStatus(seen_by="second"), converts=True),
        third=operator(Alone, NewStatus(seen_by="third")),
    )


@pytest.fixture
def relays(cluster):
    made = release(f"g{secrets.token_hex(4)}.trimtab.dev")
    yield made
    # With its converter gone, the kind would hold up the deletion of every namespace.
    if cluster.get(CRD, made.crd):
        cluster.patch(CRD, made.crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
        cluster._background.call(cluster._client.delete(CRD, made.crd))


def stored_versions(cluster, relays):
    return cluster.get(CRD, relays.crd)["status"]["storedVersions"]


def converter_of(cluster, relays):
    return cluster.get(CRD, relays.crd)["spec"]["conversion"]["webhook"]["clientConfig"]


def wait_served(cluster, kind):
    cluster.eventually(lambda: isinstance(outcome(cluster.list, kind), list))


def test_a_kind_moves_to_a_new_version_while_the_old_operator_runs_beside_it(cluster, relays, caplog):
    canary = {"labels": {"trimtab.dev/class": "canary"}}
    with run_locally(cluster, relays.first):
        cluster.apply(manifest(relays.v1, "old", spec={"address": "a:1", "size": 3}))
        cluster.apply(
            manifest(relays.v1, "idle", {"labels": {"trimtab.dev/class": "x"}}, spec={"address": "i:9"})
        )
        cluster.wait(relays.Old, "old")
        with run_locally(cluster, relays.third, wait=False):
            cluster.eventually(lambda: "may still be stored as v1" in caplog.text)

        with run_locally(cluster, relays.second, namespace="", operator_class="canary"):
            old = cluster.get(relays.New, "old")
            assert (old.spec, old.status.seen_by) == (NewSpec(host="a", port=1, replicas=3), "first")
            assert ready_of(old).status
            # The first release writes this one's status through v1, which has no `tls`.
            cluster.apply(manifest(relays.v2, "new", spec={"host": "b", "port": 2, "tls": True}))
            assert cluster.wait(relays.New, "new").status.seen_by == "first"
            cluster.patch(relays.v1, "new", {"metadata": canary, "spec": {"size": 5}})
            new = cluster.wait(relays.New, "new", lambda relay: relay.status.seen_by == "second")
            assert (new.spec, new.annotations) == (NewSpec(host="b", port=2, replicas=5, tls=True), {})
            cluster.eventually(lambda: stored_versions(cluster, relays) == ["v2"])
            assert cluster.get(relays.New, "idle").generation == 1

            before = cluster.get(CRD, relays.crd)["spec"]
            for older in (relays.first, relays.cautious):
                with run_locally(cluster, older):
                    assert cluster.get(CRD, relays.crd)["spec"] == before

    # With no converter left, only what was rewritten in storage can be read.
    with run_locally(cluster, relays.third):
        assert cluster.get(CRD, relays.crd)["spec"]["conversion"] == {"strategy": "None"}
        cluster.wait(relays.New, "old", lambda relay: relay.status.seen_by == "third")
        assert cluster.get(relays.New, "idle").spec == NewSpec(host="i", port=9)


def test_server_side_apply_works_across_versions(cluster, relays):
    def apply(kind, **spec):
        cluster.apply(manifest(kind, "a", spec=spec))
        return cluster.wait(relays.New, "a").spec

    with run_locally(cluster, relays.second):
        assert apply(relays.v1, address="a:1", size=3).replicas == 3
        assert apply(relays.v1, address="a:1") == NewSpec(host="a", port=1)
        assert apply(relays.v1, address="a:1", size=4).replicas == 4
        assert apply(relays.v2, host="b", port=2, tls=True, zone="z") == NewSpec(
            host="b", port=2, tls=True, zone="z"
        )
        patch = {"spec": {"size": 7}}
        as_client(cluster.kubeconfig, lambda client: client.patch(relays.v1, "a", patch, cluster.namespace))
        assert apply(relays.v2, host="b", port=2, tls=True) == NewSpec(host="b", port=2, tls=True, replicas=7)
        assert apply(relays.v2, host="b", port=2) == NewSpec(host="b", port=2, replicas=7)


@pytest.mark.parametrize("stored", ["second", "cautious"])
def test_replacing_a_whole_object_in_the_old_version_keeps_its_new_fields(cluster, relays, stored):
    operator = getattr(relays, stored)
    operator.defaulter(relays.New)(lambda relay, request: relay)
    with run_locally(cluster, operator):
        cluster.apply(manifest(relays.v2, "a", spec={"host": "b", "port": 2, "tls": True, "zone": "z"}))
        cluster.wait(relays.New, "a")
        replacement = manifest(relays.v1, "a", spec={"address": "c:3"})
        kubectl(cluster, "replace", "--validate=false", "-f-", input=to_yaml([replacement]))
        assert cluster.get(relays.New, "a").spec == NewSpec(host="c", port=3, tls=True, zone="z")


def test_an_invalid_object_stalls_nothing_loses_nothing_and_holds_back_stored_versions(
    cluster, relays, caplog
):
    with run_locally(cluster, relays.first):
        for name, address in {"bad": "no-port", "good": "a:1"}.items():
            cluster.apply(manifest(relays.v1, name, spec={"address": address, "size": 2}))
    with run_locally(cluster, relays.second, namespace=""):
        cluster.wait(relays.New, "good", lambda relay: relay.status.seen_by == "second")
        cluster.wait(
            relays.v2, "bad", lambda bad: "was not converted" in bad["status"]["conditions"][0]["message"]
        )
        cluster.eventually(lambda: f"1 of 2 failed. {cluster.namespace}/bad: spec.address" in caplog.text)
        assert stored_versions(cluster, relays) == ["v1", "v2"]
        label = {"metadata": {"labels": {"written": "as-v2"}}}
        if int(json.loads(kubectl(cluster, "get", "--raw=/version"))["minor"]) >= 30:
            cluster.patch(relays.v2, "bad", label)
        else:  # It checks the empty spec too, though that has not changed.
            assert "Required value" in str(refusal_of(cluster.patch, relays.v2, "bad", label))
            cluster.patch(relays.v1, "bad", label)
        assert cluster.get(relays.v1, "bad")["spec"] == {"address": "no-port", "size": 2}

        cluster.patch(relays.v1, "bad", {"spec": {"address": "b:2"}})
        assert cluster.wait(relays.New, "bad").spec == NewSpec(host="b", port=2, replicas=2)
        cluster.eventually(lambda: stored_versions(cluster, relays) == ["v2"])


def wait_unconverted(cluster, relays, name):
    def says_why(relay):
        return any("up() failed with ValueError" in c["message"] for c in relay["status"]["conditions"])

    cluster.wait(relays.v2, name, says_why)


def test_a_converter_that_raises_holds_up_only_that_object(cluster, relays, caplog):
    with run_locally(cluster, relays.first):
        for name, address in {"edited": "a:http", "deleted": "a:ftp", "good": "a:1"}.items():
            cluster.apply(manifest(relays.v1, name, spec={"address": address, "size": 2}))
    with run_locally(cluster, relays.second, namespace=""):
        cluster.wait(relays.New, "good", lambda relay: relay.status.seen_by == "second")
        wait_unconverted(cluster, relays, "edited")
        cluster.eventually(lambda: "2 of 3 failed" in caplog.text)
        assert len(cluster.list(relays.v1)) == len(cluster.list(relays.v2)) == 3
        assert cluster.get(relays.v1, "edited")["spec"] == {"address": "a:http", "size": 2}

        cluster.delete(relays.v2, "deleted")
        cluster.patch(relays.v1, "edited", {"spec": {"address": "a:80"}})
        assert cluster.wait(relays.New, "edited").spec == NewSpec(host="a", port=80, replicas=2)
        cluster.eventually(lambda: stored_versions(cluster, relays) == ["v2"])


def test_a_release_with_a_mended_converter_takes_up_what_the_last_one_failed_on(cluster, relays):
    with run_locally(cluster, relays.second):
        cluster.apply(manifest(relays.v1, "a", spec={"address": "a:http"}))
        wait_unconverted(cluster, relays, "a")
    mended = Operator("relays")
    mended.reconciler(relays.New)(lambda relay, context: Desired())
    mended.converter(relays.Old, relays.New)(
        lambda old: relays.New(name="a", spec=NewSpec(host="a", port=80))
    )
    mended.converter(relays.New, relays.Old)(lambda new: relays.Old(name="a", spec=OldSpec(address="a:80")))
    with run_locally(cluster, mended):
        cluster.wait(relays.v2, "a", lambda relay: relay["status"]["conditions"][0]["status"] == "True")
        assert cluster.get(relays.New, "a").spec == NewSpec(host="a", port=80)


def test_pods_convert_before_their_caches_sync_and_one_copy_at_a_time(cluster, relays, tmp_path, caplog):
    caplog.set_level("INFO", "trimtab")
    with run_locally(cluster, relays.first):
        cluster.apply(manifest(relays.v1, "a", spec={"address": "a:1"}))
    with (
        Installed(cluster, relays.second, tmp_path, "one") as one,
        Installed(cluster, relays.second, tmp_path, "two") as two,
    ):
        # Its list of v2 needs its own converter, which gets no request until it is ready.
        cluster.apply(installation.crds_with_webhook(declaration_of(relays.second), one.service)[0])
        first = one.start(leader_elect=True)
        cluster.wait(relays.New, "a", lambda relay: relay.status.seen_by == "second")
        cluster.eventually(lambda: "Only a run without --namespace" in caplog.text)
        assert stored_versions(cluster, relays) == ["v1", "v2"]

        held = converter_of(cluster, relays)
        two.start(operator_class="canary", namespace="")
        cluster.eventually(lambda: stored_versions(cluster, relays) == ["v2"])
        assert converter_of(cluster, relays) == held and held["service"]["name"] == "one"

        first.stop()
        one.set_endpoints(ready=False)
        cluster.eventually(lambda: converter_of(cluster, relays)["service"]["name"] == "two")
        wait_served(cluster, relays.v1)
        assert cluster.get(relays.Old, "a").spec.address == "a:1"


def test_one_validator_sees_every_version(cluster, relays):
    @relays.second.validator(relays.New)
    def check(relay, request):
        if relay.spec.port == 23:
            raise PermanentError("No telnet.")

    with run_locally(cluster, relays.second):
        assert "No telnet." in str(
            refusal_of(cluster.apply, manifest(relays.v1, "a", spec={"address": "a:23"}))
        )


def test_the_manifests_crd_can_follow_a_local_run(cluster, relays):
    with run_locally(cluster, relays.second):
        alias = converter_of(cluster, relays)["service"]
    assert cluster.get("v1/Service", alias["name"], alias["namespace"]) is None
    printed = to_yaml(
        installation.crds_with_webhook(
            declaration_of(relays.second), installation.Service("app", cluster.namespace)
        )
    )
    kubectl(cluster, "apply", "--server-side", "--force-conflicts", "-f-", input=printed)
    assert converter_of(cluster, relays)["service"]["name"] == "app"


OFFLINE = release("offline.trimtab.dev")


def there_and_back(obj, edit=lambda obj: None):
    async def trip():
        other = {"v1": "v2", "v2": "v1"}[obj["apiVersion"][-2:]]
        edit(there := await convert(declaration_of(OFFLINE.second), obj, f"offline.trimtab.dev/{other}"))
        back = await convert(declaration_of(OFFLINE.second), there, obj["apiVersion"])
        return back["spec"]

    return asyncio.run(trip())


WORDS = st.sampled_from(["", "a", "b:c", "é"])
SPECS = st.builds(NewSpec, host=WORDS, replicas=st.integers(0, 2), tls=st.booleans(), zone=st.none() | WORDS)


@settings(max_examples=40)
@given(SPECS, st.sampled_from(["0", "80", "007"]))
def test_a_round_trip_loses_nothing(spec, port):
    new = manifest(OFFLINE.v2, "a", spec=spec.model_dump(exclude_none=True))
    old = manifest(OFFLINE.v1, "a", spec={"address": f"{spec.host}:{port}", "size": spec.replicas})
    assert (there_and_back(new), there_and_back(old)) == (new["spec"], old["spec"])


def test_what_was_kept_yields_to_an_edit_and_cannot_be_forged():
    old = manifest(OFFLINE.v1, "a", spec={"address": "a:007", "size": 1})
    assert there_and_back(old, lambda new: new["spec"].update(port=8))["address"] == "a:8"
    new = manifest(OFFLINE.v2, "a", spec={"host": "a", "port": 1, "replicas": 1, "tls": False})
    for forged in (
        '{"version":1,"path":["spec","port"],"value":"x","insteadOf":1}',
        "{",
        '{"version":1,"path":[]}',
    ):
        annotations = {"kept.trimtab.dev/v2.spec.port": forged}
        assert (
            there_and_back(new, lambda old, a=annotations: old["metadata"].update(annotations=a))
            == new["spec"]
        )


def test_the_log_names_the_object_that_a_converter_fails_on(caplog):
    caplog.handler.setFormatter(ReadableFormatter())
    with pytest.raises(UserError):
        there_and_back(manifest(OFFLINE.v1, "odd", spec={"address": "a:http"}))
    assert "Relay odd: up() failed" in caplog.text


def test_versions_that_cannot_all_be_converted_are_refused():
    operator = Operator("relays")
    operator.converter(OFFLINE.Old, OFFLINE.New)(lambda old: old)
    with pytest.raises(UserError, match=r"cannot convert .*/v2/Relay to .*/v1/Relay"):
        crds(declaration_of(operator))
    with pytest.raises(UserError, match="of one group and kind, in different versions"):
        operator.converter(OFFLINE.Old, release("other.trimtab.dev").New)
