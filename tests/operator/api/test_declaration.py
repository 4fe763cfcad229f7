import functools

import pytest
from kube.samples import GADGET, Gadget, manifest, operator_of

from trimtab import Condition, PermanentError
from trimtab.errors import UserError


@pytest.mark.parametrize("status", ["False", "True", "Unknown", 0, []])
def test_a_conditions_status_is_a_bool_or_none(status):
    with pytest.raises(UserError, match='"Synced" must be True, False or None'):
        Condition("Synced", status, "Nope")


@pytest.mark.parametrize("role", ["reconcile", "cleanup"])
@pytest.mark.parametrize("function", [lambda parent: None, lambda parent, context, more: None, "text"])
def test_a_function_that_cannot_take_parent_and_context_is_refused_when_declared(role, function):
    with pytest.raises(UserError, match=rf"The {role}.*Gadget .*\(parent, context\)"):
        operator_of(**{role: function})


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda op: op.validator(Gadget)(lambda obj: None), r"function of \(obj, request\)"),
        (lambda op: op.validator(Gadget, operations="create"), "operations must be a list"),
        (lambda op: op.defaulter(Gadget, operations=["delete"]), "some of create, update"),
        (lambda op: op.validator(Gadget, permissions={"pods": "get"}), "pods must be a list"),
        (lambda op: [op.validator(Gadget)(print) for _ in "ab"], "declared twice"),
        (lambda op: op.api("v1/Pod", "list"), "needs a Resource class"),
        (lambda op: op.api(Gadget, "get")(lambda name: None), r"function of \(name, request\)"),
    ],
)
def test_a_webhook_or_api_that_cannot_work_is_refused_when_declared(declare, message):
    with pytest.raises(UserError, match=message):
        declare(operator_of())


def test_a_decorator_may_supply_further_arguments():
    def needs_three(parent, context, database): ...

    wrapper = functools.wraps(needs_three)(lambda parent, context: needs_three(parent, context, "db"))
    assert [reconciler.function for reconciler in operator_of(wrapper)._reconcilers.values()] == [wrapper]


def test_a_class_reads_a_clients_dict_or_names_the_invalid_field():
    assert Gadget.from_object(manifest(GADGET, "a", spec={"value": "two"})).spec.value == "two"
    with pytest.raises(PermanentError, match=r"spec\.value"):
        Gadget.from_object(manifest(GADGET, "a", spec={"value": "invalid"}))
