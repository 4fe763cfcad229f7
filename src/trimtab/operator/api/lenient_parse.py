"""Reads a model from data that fails its validators, so that an invalid parent can still be cleaned up."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter

from trimtab.kube.objects import Object

M = TypeVar("M", bound=BaseModel)


def parse_leniently(model: type[M], data: Object) -> M:
    """Raises ValueError if a required field is missing, or a value is not even of its field's type."""
    with suppress(Exception):  # A validator may raise anything.
        return model.model_validate(data)
    given, typed = {}, {}
    for name, field in model.model_fields.items():
        if (key := field.alias or name) in data:
            given[name] = data[key]
            typed[name] = _typed(field.annotation, data[key])
        elif field.is_required():
            raise ValueError(f"{key} is missing")
    instance = model.model_construct(**typed)
    # Still run each validator that passes: one may normalise the name that the cleanup deletes by.
    for name, value in given.items():
        with suppress(Exception):
            model.__pydantic_validator__.validate_assignment(instance, name, value)
    return instance


def _typed(annotation: Any, value: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _typed(arguments[0], value)
    if origin in (Union, UnionType) and value is not None:
        options = [option for option in arguments if option is not NoneType]
        if len(options) == 1:
            return _typed(options[0], value)
    if arguments and origin in (list, set, frozenset, tuple, Sequence) and isinstance(value, list):
        items = [_typed(arguments[0], item) for item in value]
        return items if origin is Sequence else origin(items)
    if arguments and origin in (dict, Mapping) and isinstance(value, dict):
        return {_typed(arguments[0], key): _typed(arguments[1], item) for key, item in value.items()}
    if not origin and isinstance(value, dict) and hasattr(annotation, "model_fields"):
        return parse_leniently(annotation, value)
    return TypeAdapter(annotation).validate_python(value)
