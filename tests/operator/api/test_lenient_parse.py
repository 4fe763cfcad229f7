from datetime import date
from typing import Annotated

import pytest
from kube.samples import manifest, operator_of
from pydantic import AfterValidator, model_validator

from trimtab import Model, PermanentError, Resource
from trimtab.testing import reconcile_once


def refuse(_):
    raise ValueError("is refused")


class Lease(Model):
    ends_on: Annotated[date, AfterValidator(refuse)]


class ZoneSpec(Model):
    host: Annotated[str, AfterValidator(str.lower)]
    leases: dict[str, list[Lease]] | None = None
    ttl: int = 60

    @model_validator(mode="after")
    def _crash(self):
        raise KeyError("not even a ValueError")


class Zone(Resource[ZoneSpec, Model], group="tests.trimtab.dev", version="v1"):
    pass


def cleaned_up(**spec):
    seen = []
    operator = operator_of(kind=Zone, cleanup=lambda zone, _: seen.append(zone))
    reconcile_once(operator, manifest("tests.trimtab.dev/v1/Zone", "a", spec=spec), deleting=True)
    return seen[0].spec


def test_an_invalid_parent_reaches_its_cleanup_with_types_and_defaults():
    spec = cleaned_up(host="a", leases={"x": [{"endsOn": "2031-01-02"}]})
    assert (spec.leases["x"][0].ends_on, spec.ttl) == (date(2031, 1, 2), 60)


def test_the_validators_that_pass_still_tidy_their_fields():
    assert cleaned_up(host="WWW").host == "www"


@pytest.mark.parametrize("spec", [{}, {"host": "a", "ttl": "soon"}])
def test_a_parent_that_cannot_be_read_says_how_to_unblock_its_deletion(spec):
    with pytest.raises(PermanentError, match=r'Deletion is blocked.*spec\..*removing "trimtab.dev/gadgets"'):
        cleaned_up(**spec)
