import pytest
from kube.samples import GADGET, Gadget, GadgetSpec, GadgetStatus, manifest
from pydantic import ConfigDict

from trimtab import Model
from trimtab.errors import UserError
from trimtab.operator.api.resource import from_object


def test_a_constructor_refuses_a_misspelt_field():
    with pytest.raises(
        UserError, match=r'GadgetStatus has no field "extrenal_id"\. Did you mean "external_id"'
    ):
        GadgetStatus(extrenal_id="x")
    with pytest.raises(UserError, match='Gadget has no field "lables"'):
        Gadget(name="a", spec=GadgetSpec(), lables={})


def test_a_constructor_takes_camel_case_and_extras_that_the_model_allows():
    class Open(Model):
        model_config = ConfigDict(extra="allow")

    assert (GadgetStatus(externalId="x").external_id, Open(more=1).more) == ("x", 1)


def test_an_object_from_a_newer_crd_is_read_without_its_unknown_fields():
    read = from_object(Gadget, manifest(GADGET, "a", spec={"value": "x", "new": 1}, status={"new": 2}))
    assert (read.spec, read.status) == (GadgetSpec(value="x"), GadgetStatus())
