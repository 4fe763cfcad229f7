import json
import ssl
from contextlib import suppress
from typing import Annotated

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from kube.faults import edited_kubeconfig
from kube.samples import account, kubectl, manifest, operator_of
from kube.serving import Installed, as_client, call_directly, outcome, refusal_of, run_locally

from trimtab import Immutable, Model, Operator, PermanentError, Resource
from trimtab.errors import UserError
from trimtab.kube.certificates import KeyPair, issue
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.serving.aggregated import check_apis

# Always given to kubectl, since other tests leave kinds of the same name on the control plane.
GROUP = "notes.trimtab.dev"
NOTE = f"{GROUP}/v1/Note"
API_SERVICE = "apiregistration.k8s.io/v1/APIService"


class NoteSpec(Model):
    text: str
    """What it says."""
    pinned: bool = False


class NoteStatus(Model):
    author: str


class Note(Resource[NoteSpec, NoteStatus], group=GROUP, version="v1", columns={"Text": "spec.text"}):
    pass


def notebook():
    operator, notes = Operator("notes"), {}

    @operator.api(Note, "list")
    def list_notes(request):
        return notes.values()

    @operator.api(Note, "create")
    @operator.api(Note, "update")
    async def save(note, request):
        if request.old and request.old.spec.pinned:
            raise PermanentError("It is pinned.")
        if note.spec.text == "crash":
            raise KeyError("hunter2")
        note.status = note.status or NoteStatus(author=request.user)
        notes[note.namespace, note.name] = note
        return note

    @operator.api(Note, "delete")
    def delete(note, request):
        request.warnings.append("Gone for good.")
        del notes[note.namespace, note.name]

    return operator, notes


def note(name, text="hello", **spec):
    return manifest(NOTE, name, spec={"text": text, **spec})


def test_kubectl_creates_changes_explains_and_deletes_what_functions_keep(cluster):
    def apply(obj, *flags):
        return kubectl(cluster, "apply", "-f-", *flags, input=json.dumps(obj))

    def explained():
        with suppress(AssertionError):  # The API server fetches the schema a second after the API is up.
            return kubectl(cluster, "explain", "notes.spec.text", f"--api-version={GROUP}/v1")

    def create(obj):
        return cluster._background.call(cluster._client.create(obj))

    operator, notes = notebook()
    with cluster.run(operator):
        assert "What it says." in cluster.eventually(explained)
        assert "created" in apply(note("a"), "--dry-run=server") and not notes
        assert "created" in apply(note("a"))
        first = cluster.get(NOTE, "a")
        assert first["status"] == {"author": "admin"}
        assert "configured" in apply(note("a", "changed"))
        assert notes[cluster.namespace, "a"].spec.text == "changed"

        stale = {"metadata": {"resourceVersion": first["metadata"]["resourceVersion"]}, "spec": {"text": "x"}}
        assert refusal_of(cluster.patch, Note, "a", stale).reason == "Conflict"
        assert refusal_of(create, note("a")).reason == "AlreadyExists"
        assert refusal_of(cluster.patch, Note, "b", {}).reason == "NotFound"
        assert refusal_of(cluster.apply, note("b")).reason == "UnsupportedMediaType"
        bad = {
            'unknown field "spec.txet"': note("b", txet="x"),
            "spec.text: Input should be a valid string": note("b", 1),
            "metadata.name must be": note("../b"),
            "save() failed with KeyError. The operator's log": note("b", "crash"),
        }
        for message, obj in bad.items():
            assert message in str(refusal_of(create, obj))
        pin = [{"op": "replace", "path": "/spec/pinned", "value": True}]
        assert cluster.patch(Note, "a", pin)["spec"]["pinned"]
        assert "does not apply" in str(refusal_of(cluster.patch, Note, "a", [{"op": "remove", "path": "/x"}]))
        doubling = [{"op": "copy", "from": "", "path": f"/{number}"} for number in range(99)]
        assert "too large" in str(refusal_of(cluster.patch, Note, "a", doubling))
        assert str(refusal_of(cluster.patch, Note, "a", {"spec": {"text": "x"}})) == "It is pinned."

        kubectl(cluster, "delete", f"notes.{GROUP}/a", "--dry-run=server")
        assert notes
        with pytest.raises(AssertionError, match="Warning: Gone for good"):
            kubectl(cluster, "delete", f"notes.{GROUP}/a", "--warnings-as-errors")
        assert not notes
    assert cluster.get(API_SERVICE, f"v1.{GROUP}") is None


def test_in_a_pod_it_answers_only_the_api_server_and_only_as_rbac_allows(cluster, control_plane, tmp_path):
    operator, notes = notebook()
    for namespace, name in [(cluster.namespace, "a"), (cluster.namespace, "b"), ("elsewhere", "c")]:
        notes[namespace, name] = Note(name=name, namespace=namespace, spec=NoteSpec(text="hush"))
    with Installed(cluster, operator, tmp_path) as app:
        port = app.start().port
        cluster.eventually(lambda: isinstance(outcome(cluster.list, NOTE), list))
        assert [each.name for each in cluster.list(Note)] == ["a", "b"]

        rule = {"apiGroups": [GROUP], "resources": ["notes"], "verbs": ["get"], "resourceNames": ["a"]}
        token = account(cluster, "reader", [rule])()
        reader = edited_kubeconfig(cluster.kubeconfig, tmp_path / "r", user={"token": token})
        assert as_client(reader, lambda client: client.get(NOTE, "a", cluster.namespace))
        assert (
            refusal_of(as_client, reader, lambda client: client.get(NOTE, "b", cluster.namespace)).code == 403
        )

        def ask(name, identity, user, group="none"):
            headers = {"X-Remote-User": user, "X-Remote-Group": group}
            path = f"/apis/{GROUP}/v1/namespaces/{cluster.namespace}/notes/{name}"
            return call_directly(port, path, headers=headers, identity=identity)[0]

        def certificate(name, issuer):
            pair, path = issue(name, issuer), tmp_path / "client.pem"
            path.write_bytes(pair.certificate_pem + pair.key_pem)
            return path

        front_proxy = authority_in(control_plane._folder, "front-proxy-ca")
        admin = ("admin", "system:masters")
        assert ask("a", None, *admin) == 401
        assert ask("a", certificate("another-name", front_proxy), *admin) == 401
        for issuer in (issue("front-proxy-ca"), control_plane._authority):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                ask("a", certificate("front-proxy", issuer), *admin)
        # The API server authorizes too, so only a direct call shows that the operator does.
        genuine, user = (
            certificate("front-proxy", front_proxy),
            f"system:serviceaccount:{cluster.namespace}:reader",
        )
        assert [ask("b", genuine, *admin), ask("a", genuine, user), ask("b", genuine, user)] == [
            200,
            200,
            403,
        ]


def test_of_two_copies_one_serves_the_api_and_the_other_takes_over(cluster):
    def port():
        live = cluster.get(API_SERVICE, f"v1.{GROUP}")
        return live and live["spec"]["service"]["port"]

    with run_locally(cluster, notebook()[0]) as first:
        held = port()
        with run_locally(cluster, notebook()[0], operator_class="canary"):
            assert port() == held
            first.stop()
            cluster.eventually(lambda: port() not in (None, held))
            cluster.eventually(lambda: outcome(cluster.list, NOTE) == [])


def authority_in(folder, name):
    certificate = x509.load_pem_x509_certificate((folder / f"{name}.crt").read_bytes())
    return KeyPair(certificate, load_pem_private_key((folder / f"{name}.key").read_bytes(), None))


def test_an_api_that_could_not_keep_its_promises_is_refused():
    class FixedSpec(Model):
        text: Annotated[str, Immutable()]

    class Fixed(Resource[FixedSpec, Model], group=GROUP, version="v1"):
        pass

    def problem(operator, kind, *verbs):
        with pytest.raises(UserError) as raised:
            for verb in verbs:
                operator.api(kind, verb)(lambda *arguments: None)
            check_apis(declaration_of(operator))
        return str(raised.value)

    assert 'needs a "list"' in problem(Operator("a"), Note, "get")
    assert "must be one of get, list" in problem(Operator("a"), Note, "watch")
    assert "declared twice" in problem(Operator("a"), Note, "list", "list")
    assert "only a CRD enforces" in problem(Operator("a"), Fixed, "list", "update")
    assert "cannot be watched" in problem(operator_of(kind=Note), Note, "list")
    assert "a group of its own" in problem(operator_of(kind=Fixed), Note, "list")
