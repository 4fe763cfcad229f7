"""Turns an object into another version of its kind, with the author's converters."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from pydantic import BaseModel

from trimtab.errors import UserError
from trimtab.kube.objects import Object, kind_of
from trimtab.operator.api.crds import route
from trimtab.operator.api.declaration import Declaration
from trimtab.operator.api.model import to_wire
from trimtab.operator.api.resource import (
    UNCONVERTED,
    AnyResource,
    InvalidSpecError,
    Unconverted,
    from_object,
    schema_of,
    unconverted,
)
from trimtab.operator.logs import formatting
from trimtab.operator.reconcile.invoke import call
from trimtab.operator.serving import round_trip
from trimtab.operator.serving.request import report_failure

_CARRIED = ("conditions", "observedGeneration")  # The same in every version.


class _ConverterError(UserError):
    def __init__(self, given: AnyResource, problem: str) -> None:
        super().__init__(f"{'/'.join(filter(None, [given.namespace, given.name]))}: {problem}")
        self.problem = problem


async def answer_conversion(operator: Declaration, asked: Object) -> Object:
    wanted = asked["desiredAPIVersion"]
    try:
        converted = [await convert(operator, obj, wanted, pass_failures_on=True) for obj in asked["objects"]]
    except UserError as error:
        return {"result": {"status": "Failure", "message": str(error)}}
    return {"result": {"status": "Success"}, "convertedObjects": converted}


async def convert(
    operator: Declaration, obj: Object, api_version: str, *, pass_failures_on: bool = False
) -> Object:
    """Converts the object. In its metadata, only trimtab's own annotations change.

    With `pass_failures_on`, an object that a converter fails on stays unconverted. A request does not say
    whether it is for one write or for a list, and an error would fail every list of the kind.
    """
    annotations = dict(obj["metadata"].get("annotations") or {})
    annotations.pop(UNCONVERTED, None)
    if (record := unconverted(obj)) and f"{record.api_version}/{obj['kind']}" in operator.resources:
        obj = _with_body(obj, record.api_version, _body(record.body), annotations)
    if obj["apiVersion"] == api_version:
        return obj
    source, target = kind_of(obj), f"{api_version}/{obj['kind']}"
    wanted = route(operator, source, target)[-1][1]
    plain = _with_body(obj, obj["apiVersion"], _body(obj), annotations)
    # Server-side apply converts partial objects, without defaults, to learn which fields a manager has
    # dropped. If we added a default back, the field would seem still wanted and keep its old value.
    partial = _with_defaults(plain, schema_of(operator.resources[source])) != plain
    try:
        given = from_object(operator.resources[source], plain)
    except Exception as error:  # A validator may raise anything.
        problem = str(error) if isinstance(error, InvalidSpecError) else type(error).__name__
    else:
        try:
            return await _convert_valid(operator, plain, given, target, partial)
        except _ConverterError as error:
            if not pass_failures_on:
                raise
            problem = error.problem
    # Include the defaults, or the next write would add them and count as a change of the spec.
    empty = _with_defaults({"spec": {}, "status": {}}, {} if partial else schema_of(wanted))
    # The annotation holds the whole object, and makes `from_object` reject the empty one.
    body: Any = _body(obj)
    record = Unconverted(1, obj["apiVersion"], obj["metadata"].get("generation", 1), problem, body)
    annotations[UNCONVERTED] = msgspec.json.encode(record).decode()
    return _with_body(obj, api_version, empty, annotations)


async def _convert_valid(
    operator: Declaration, obj: Object, given: AnyResource, target: str, partial: bool
) -> Object:
    source, api_version, wanted = kind_of(obj), target.rpartition("/")[0], operator.resources[target]
    source_version, target_version = (kind.split("/")[1] for kind in (source, target))
    annotations = obj["metadata"].get("annotations", {})
    understood = _wire(given)

    async def back(result: AnyResource) -> AnyResource:
        return await _follow(operator, result.model_copy(deep=True), target, source)

    result = await _follow(operator, given, source, target)
    body = _given_fields(result)
    if (restored := round_trip.restore(target_version, body, annotations)) != body:
        with suppress(Exception):  # Anybody who may edit the object can edit its annotations.
            result = from_object(wanted, _with_body(obj, api_version, restored, annotations))
            body = restored
    if (merged := round_trip.restore_items(target_version, body, annotations)) != body:
        with suppress(Exception):
            richer = from_object(wanted, _with_body(obj, api_version, merged, annotations))
            # If the converters reorder a list, its items were paired wrongly, and that shows here.
            if _wire(await back(richer)) == _wire(await back(result)):
                result, body = richer, merged
    if partial:
        body["spec"] = _within(body["spec"], _sparse(result.spec, exclude_defaults=True))
    elif not round_trip.is_exact(target_version, annotations):
        body = _with_defaults(body, schema_of(wanted))

    returned = _given_fields(await back(result))
    original = _overlaid(_within(understood, returned), _body(obj))
    annotations = round_trip.without(annotations, source_version, target_version)
    annotations |= round_trip.save(source_version, original, returned, partial=partial)
    return _with_body(obj, api_version, body, annotations)


async def _follow(operator: Declaration, given: AnyResource, source: str, target: str) -> AnyResource:
    for function, wanted in route(operator, source, target):
        earlier = formatting.subject.set((source, given.namespace, given.name))
        try:
            result = await call(function, given)
            if not isinstance(result, wanted):
                raise UserError(f"it returned {type(result).__name__}, and must return {wanted.__name__}.")
        except (Exception, SystemExit) as error:
            raise _ConverterError(given, report_failure(function, error)) from None
        finally:
            formatting.subject.reset(earlier)
        status = result.status if given.status is not None else None
        given = wanted.model_construct(**{**dict(given), "spec": result.spec, "status": status})
    return given


def _wire(resource: AnyResource) -> Object:
    return {"spec": to_wire(resource.spec), "status": to_wire(resource.status) if resource.status else {}}


def _given_fields(resource: AnyResource) -> Object:
    """Without the defaults of fields that the converter never set."""
    return {**_wire(resource), "spec": _sparse(resource.spec, exclude_unset=True)}


def _sparse(spec: BaseModel, **exclusion: Any) -> Any:
    whole = to_wire(spec)
    sparse = _within(whole, spec.model_dump(mode="json", by_alias=True, **exclusion))
    with suppress(Exception):  # It may have left out a union's tag, or a default that was changed in place.
        if to_wire(type(spec).model_validate(sparse)) == whole:
            return sparse
    return whole


def _within(value: Any, outline: Any) -> Any:
    if isinstance(value, dict) and isinstance(outline, dict):
        return {key: _within(item, outline[key]) for key, item in value.items() if key in outline}
    return value


def _body(obj: Mapping[Any, Any]) -> Object:
    status = {key: value for key, value in (obj.get("status") or {}).items() if key not in _CARRIED}
    return copy.deepcopy({"spec": obj.get("spec") or {}, "status": status})


def _with_body(obj: Object, api_version: str, body: Object, annotations: dict[str, str]) -> Object:
    metadata = {key: value for key, value in obj["metadata"].items() if key != "annotations"}
    made = {
        "apiVersion": api_version,
        "kind": obj["kind"],
        "metadata": {**metadata, "annotations": annotations} if annotations else metadata,
        "spec": body["spec"],
    }
    carried = {key: value for key, value in (obj.get("status") or {}).items() if key in _CARRIED}
    status = {**body["status"], **carried}
    return {**made, "status": status} if status else made


def _overlaid(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}
    return above


def _with_defaults(value: Any, schema: Object) -> Any:
    """As the server fills them in."""
    if isinstance(value, list):
        return [_with_defaults(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    fields, others = schema.get("properties", {}), schema.get("additionalProperties")
    defaults = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    others = others if isinstance(others, dict) else {}
    return {name: _with_defaults(item, fields.get(name, others)) for name, item in (defaults | value).items()}
