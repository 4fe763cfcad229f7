"""A pass that raises shows no password, wherever its function kept it."""

import secrets
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from kube.samples import SECRET, gadget, operator_of, wait_reason

from trimtab import Model


@dataclass
class Login:
    password: str


@dataclass(slots=True)
class Slotted:
    word: str
    login: object = None


class Pair(NamedTuple):
    password: str


class Settings(Model):
    word: str


class Connection:
    def __init__(self, word):
        self.itself, self._login = self, Slotted("", Login(word))

    @property
    def state(self):
        raise AssertionError("A property was read.")


def generated():
    return f"aB3{secrets.token_urlsafe()}"


def words():
    return "-".join(["correct", "horse", "battery"])


PLACES = {
    "url": (words, "postgres://app:{}@db:5432/app".format),
    "keywords": (words, "host=db password={} user=app".format),
    "command": (generated, "CREATE ROLE app LOGIN '{}';".format),
    "path": (generated, lambda word: f"https://db/hooks/{word}/run".encode()),
    "dataclass": (words, Login),
    "slots": (generated, Slotted),
    "named tuple": (words, Pair),
    "model": (generated, lambda word: Settings(word=word)),
    "namespace": (generated, lambda word: SimpleNamespace(dsn=f"app/{word}@db")),
    "nested": (words, Connection),
    "set": (generated, lambda word: {word}),
}


@pytest.mark.parametrize(("make", "keep"), PLACES.values(), ids=PLACES)
def test_a_password_inside_a_string_or_an_object_is_redacted(cluster, caplog, make, keep):
    made = make()
    harmless = "cannot reach apps/v1/Deployment web-5d8f7c9b6d-x2x9z at postgres://db:5432/app"
    kept = keep(made)

    def password():  # So that the password itself is not among the reconcile's variables.
        return made

    def reconcile(_, context):
        variables = [kept, harmless]
        context.log.warning("trying %s", password())
        raise RuntimeError(f"{variables[1]} with {password()}")

    cluster.run(operator_of(reconcile, owns=[SECRET]))
    cluster.apply(gadget())
    assert wait_reason(cluster, "ReconcileError")["message"] == f"RuntimeError: {harmless} with [redacted]"
    events = cluster.eventually(lambda: cluster.events("a"))
    assert "trying [redacted]" in caplog.text and made not in caplog.text + str(events)
