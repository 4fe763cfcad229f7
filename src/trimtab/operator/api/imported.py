"""The base class of the models that `trimtab operator import` generates from other projects' CRDs."""

from typing import Any, ClassVar, Self

from lightkube.models.meta_v1 import ObjectMeta
from pydantic import (
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_serializer,
    field_validator,
)

from trimtab.kube.objects import Object
from trimtab.kube.typed import DecodeError, KindInfo
from trimtab.operator.api.model import SpellChecked, to_wire
from trimtab.operator.api.resource import describe_invalid

_STORED = "stored"


class ImportedModel(SpellChecked):
    """Its fields are named as in YAML. The class of a whole kind also has `kind`, `plural` and `scope`."""

    # A large CRD has hundreds of classes, of which an operator uses few.
    model_config = ConfigDict(
        defer_build=True, validate_by_name=True, protected_namespaces=(), arbitrary_types_allowed=True
    )
    __kind__: ClassVar[KindInfo]

    def __init_subclass__(cls, *, kind: str = "", plural: str = "", scope: str = "Namespaced") -> None:
        super().__init_subclass__()
        if kind:
            cls.__kind__ = KindInfo(kind, plural, scope == "Namespaced")

    @classmethod
    def from_object(cls, obj: Object, /) -> Self:
        """Reads a dict that came from the cluster."""
        try:
            return cls.model_validate(obj, context=_STORED, by_name=False)
        except ValidationError as error:
            raise DecodeError(describe_invalid(error)) from None

    def __manifest__(self) -> Object:
        api_version, _, bare = self.__kind__.name.rpartition("/")
        return {"apiVersion": api_version, "kind": bare, **to_wire(self, warnings=False)}

    # pydantic does not know lightkube's classes. Some parts have a `metadata` of another type.
    @field_validator("metadata", mode="before", check_fields=False)
    @classmethod
    def _read_metadata(cls, value: Any) -> Any:
        is_lightkubes = cls.__pydantic_fields__["metadata"].annotation is ObjectMeta
        return ObjectMeta.from_dict(value) if is_lightkubes and isinstance(value, dict) else value

    @field_serializer("metadata", mode="wrap", check_fields=False)
    def _write_metadata(self, value: Any, write: SerializerFunctionWrapHandler) -> Any:
        return value.to_dict() if isinstance(value, ObjectMeta) else write(value)

    @field_validator("*", mode="wrap")
    @classmethod
    def _allow_newer_choices(
        cls, value: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        """The installed CRD may be newer than the imported one, and have more values in an enum."""
        try:
            return check(value)
        except ValidationError as error:
            if info.context == _STORED and all(each["type"] == "literal_error" for each in error.errors()):
                return value
            raise
