import functools

import pytest
from kube.samples import operator_of

from trimtab import Condition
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


def test_a_decorator_may_supply_further_arguments():
    def needs_three(parent, context, database): ...

    wrapper = functools.wraps(needs_three)(lambda parent, context: needs_three(parent, context, "db"))
    assert [reconciler.function for reconciler in operator_of(wrapper)._reconcilers.values()] == [wrapper]
