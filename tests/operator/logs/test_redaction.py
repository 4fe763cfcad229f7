"""A password stays out of the log, from the line after the one that makes it."""

import base64
import os
import secrets
import string
import uuid
from pathlib import Path

import pytest
from kube.samples import SECRET, Gadget, gadget, manifest, operator_of, process, trimtab, wait_reason

from trimtab import Child, Desired, Effect, Model, Operator, Resource

APP = """
import logging, pathlib, secrets, sys
from kube.samples import *
from trimtab import Child, Desired

own, handler = logging.getLogger("own"), logging.StreamHandler(sys.__stderr__)
handler.setFormatter(logging.Formatter("%(message)s, extra: %(word)s"))
own.addHandler(handler)

def connect(word):
    raise ValueError(f"cannot log in with {word}")

def reconcile(parent, context):
    made = secrets.token_hex(16)
    with pathlib.Path(__file__).with_name("made").open("a") as record:
        print(made, file=record)
    context.log.info("first line: %s", made)
    logging.getLogger("library").warning("second line: %s", made)
    own.warning("own handler: %s", made, extra={"word": made})
    print("printed:", made, flush=True)
    print("complained:", made, file=sys.stderr)
    if parent.spec.value == "raise":
        try:
            connect(made)
        except ValueError as error:
            logging.exception("third line")
            raise RuntimeError(f"no database for {made!r}") from error
    return Desired(children=[Child(manifest(SECRET, "login", stringData={"password": made}), once=True)])

operator = operator_of(reconcile, owns=[SECRET])
"""


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_generated_password_is_in_no_log_line_traceback_condition_or_event(cluster, tmp_path, log_format):
    (tmp_path / "app.py").write_text(APP)
    cluster.run(operator_of()).stop()  # For the CRD.
    flags = ["--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace, "--log-format", log_format]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    with process(trimtab("operator", "run", tmp_path / "app.py", *flags), tmp_path / "log", env=environment):
        cluster.apply(gadget(value="raise"))
        condition = wait_reason(cluster, "ReconcileError")["message"]
        cluster.apply(gadget())
        cluster.wait(Gadget, "a")
    log = (tmp_path / "log").read_text()
    assert condition == "RuntimeError: no database for '[redacted]'"
    others = ("own handler: ", "extra: ", "printed: ", "complained: ")
    for expected in ("first line: ", "second line: ", *others, "ValueError: cannot log in with "):
        assert f"{expected}[redacted]" in log
    everything = log + str(cluster.events("a"))
    assert [made for made in (tmp_path / "made").read_text().split() if made in everything] == []


GENERATORS = {
    "token_urlsafe": secrets.token_urlsafe,
    "token_hex": lambda: secrets.token_hex(8),
    "uuid": lambda: str(uuid.uuid4()),
    "base64": lambda: base64.b64encode(secrets.token_bytes(24)).decode(),
    "choice": lambda: "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(32)),
}


@pytest.mark.parametrize("generate", GENERATORS.values(), ids=GENERATORS)
def test_a_generated_value_is_redacted_whatever_its_variable_is_called(cluster, caplog, generate):
    value = generate()

    def reconcile(parent, _):
        settings = {"login": ("admin", value[:])}
        raise RuntimeError(f"{parent.uid} ConfigMap/settings-2: {settings['login'][1]}")

    cluster.run(operator_of(reconcile, owns=[SECRET]))
    uid = cluster.apply(gadget())["metadata"]["uid"]
    said = wait_reason(cluster, "ReconcileError")["message"]
    assert said == f"RuntimeError: {uid} ConfigMap/settings-2: [redacted]"
    assert "Traceback" in caplog.text and value not in caplog.text


@pytest.mark.parametrize("ending", ["returns", "raises", "returns a mistake"])
def test_a_password_that_looks_like_words_is_redacted_in_a_handler_of_the_users(cluster, caplog, ending):
    def reconcile(_, context):
        words = " ".join(["correct", "horse", "battery"])
        context.log.warning("made %s", words)
        secret = Child(manifest(SECRET, "login", stringData={"phrase": words}), once=True)
        if ending == "raises":
            raise RuntimeError(words)
        return Desired(children=[secret] if ending == "returns" else [{}, secret])

    cluster.run(operator_of(reconcile, owns=[SECRET]))
    cluster.apply(gadget())
    wait_reason(cluster, "Reconciled" if ending == "returns" else "ReconcileError")
    assert "made [redacted]" in caplog.text and "correct horse" not in caplog.text


def test_a_secret_that_is_read_through_the_client_is_redacted(cluster, caplog):
    async def reconcile(_, context):
        (listed,) = await context.client.list(SECRET, context.client.namespace, labels="listed")
        context.log.warning("%s %s", listed["data"], (await context.client.get(SECRET, "one"))["data"])
        return Desired()

    cluster.apply(manifest(SECRET, "one", stringData={"a": "first value"}))
    cluster.apply(manifest(SECRET, "two", {"labels": {"listed": ""}}, stringData={"b": "second value"}))
    cluster.run(operator_of(reconcile, permissions={"secrets": ["get", "list"]}))
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    assert "{'b': '[redacted]'} {'a': '[redacted]'}" in caplog.messages


class LoginStatus(Model):
    shown: dict[str, list[str]] = {}  # noqa: RUF012
    added: str = ""


class Login(Resource[Model, LoginStatus], group="redaction.trimtab.dev", version="v1"):
    pass


def test_a_status_shows_a_secret_s_host_and_user_but_not_its_passwords(cluster):
    generated = "Zm9vYmFy7Qx_81kLp0aZ"
    public = {
        "host": "db.example",
        "username": "admin",
        "ca.crt": f"-----BEGIN CERTIFICATE-----\n{'aB3d' * 16}",
    }
    private = {"password": "test", "tls.key": "two\nlines", "other": generated}
    values = public | private | {"url": "postgres://admin:hunter2@db.example", "image": "latest"}
    operator = Operator("logins")

    @operator.reconciler(Login, owns=[SECRET])
    def reconcile(login, context):
        return Desired(
            children=[manifest(SECRET, "login", stringData=values)],
            status=LoginStatus(shown={key: [value] for key, value in values.items()}),
            effects=[Effect("log in", lambda: LoginStatus(added=f"with {generated}"))],
        )

    cluster.run(operator)
    cluster.apply(Login(name="a", spec=Model()))
    status = cluster.wait(Login, "a").status
    expected = (
        values | dict.fromkeys(private, "[redacted]") | {"url": "postgres://admin:[redacted]@db.example"}
    )
    assert status.shown == {key: [value] for key, value in expected.items()}
    assert status.added == "with [redacted]"
