"""Turns a pydantic model into the structural schema that a CRD needs, or says which field prevents it."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema

from trimtab.errors import UserError
from trimtab.kube.objects import Object

RULES = "x-kubernetes-validations"
IMMUTABLE = "x-trimtab-immutable"  # Becomes rules when the CRD is built.
FREE_FORM = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
BOUNDS = (
    *("minimum", "minLength", "minItems", "minProperties"),
    *("maximum", "maxLength", "maxItems", "maxProperties"),
)

_UNSUPPORTED = "x-trimtab-unsupported"
_COPIED = {"type", "description", "enum", "pattern", "multipleOf", *BOUNDS}
_SCALARS = ("string", "integer", "number", "boolean")
_FORMATS = ("date-time", "date", "uuid", "ipv4", "ipv6")  # Those that mean the same to both sides.
_LENGTHS = {
    f"{end}{of}": f"{end}_length" for end in ("min", "max") for of in ("Length", "Items", "Properties")
}
_RANGES = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}
_FIELD_OPTIONS = {**_LENGTHS, **_RANGES, "multipleOf": "multiple_of", "pattern": "pattern"}
# Look-arounds, back-references, atomic groups, possessive repeats, verbose mode and \u, \Z: Go has none.
_NOT_IN_GO = re.compile(r"\(\?(?:<?[=!]|P=|[>#(]|[a-z]*x)|\\[1-9uZ]|[*+?]\+")
_CEL_WORDS = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if"
    "|import|let|loop|package|namespace|return|var|void|while"
)


class _Generator(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Object:
        return {_UNSUPPORTED: True}  # Reported later, where the field's path is known.


def structural_schema(model: type[BaseModel], path: str, *, defaults: bool = True) -> Object:
    try:
        source = model.model_json_schema(schema_generator=_Generator)
    except PydanticUserError as error:
        raise _refusal(path, error.message) from None
    return _Converter(source.get("$defs", {}), defaults).convert(source, path, (), keyed=True)


def _refusal(path: str, problem: str) -> UserError:
    return UserError(f"{path} cannot be in a CRD: {problem}")


class _Converter:
    def __init__(self, definitions: Object, defaults: bool) -> None:
        self._definitions = definitions
        self._defaults = defaults

    def convert(self, node: Object, path: str, inside: tuple[str, ...], *, keyed: bool) -> Object:
        """`keyed` is false within a list that has no keys, where old and new values cannot be paired."""
        if reference := node.get("$ref"):
            if reference in inside:
                raise _refusal(path, "its model contains itself. Use dict[str, Any] for the nested part.")
            target = self._definitions[reference.rpartition("/")[2]]
            return self.convert(_overlaid(target, node, "$ref"), path, (*inside, reference), keyed=keyed)
        if "anyOf" in node or "oneOf" in node:
            return self._union(node, path, inside, keyed)
        if _UNSUPPORTED in node or node.get("type") == "null":
            raise _refusal(path, "its type has no JSON form.")
        if node.get("format") == "password":
            raise _refusal(path, "it would be stored in clear, or as stars. Take the name of a Secret.")
        if "prefixItems" in node:
            raise _refusal(path, "a tuple of fixed length has no schema. Use a list or a model.")
        schema = _constraints(node, path)
        if node.get("type") == "object":
            self._object(node, schema, path, inside, keyed)
        elif node.get("type") == "array":
            self._array(node, schema, path, inside, keyed)
        elif LIST_KEYS in node:
            raise _refusal(path, "ListKey is for lists of models.")
        elif "type" not in node and INT_OR_STRING not in node:
            schema[FREE_FORM] = True
            _allow_null(node, schema)
        if node.get("default") is not None:
            _check_default(node, path)
            if self._defaults:
                schema["default"] = _pruned(node["default"], schema)
        if node.get(IMMUTABLE):
            if not keyed:
                raise _refusal(path, "an immutable field in a list needs a ListKey on that list.")
            schema[RULES] = [*schema.get(RULES, []), {"rule": "self == oldSelf", "message": "is immutable"}]
        if RULES in schema and "type" not in schema and FREE_FORM in schema:
            raise _refusal(path, "rules cannot see a field of type Any. Give it a type.")
        return schema

    def _union(self, node: Object, path: str, inside: tuple[str, ...], keyed: bool) -> Object:
        keyword = "anyOf" if "anyOf" in node else "oneOf"
        options = [option for option in node[keyword] if option.get("type") != "null"]
        types = {option.get("type") for option in options}
        if len(options) == 1:
            merged = options[0]
        elif {} in options:
            merged = {}
        elif types == {"integer", "string"}:
            merged = {INT_OR_STRING: True}
        elif types == {"integer", "number"}:
            merged = {"type": "number"}
        elif len(types) == 1 and all("const" in option or "enum" in option for option in options):
            values = [value for option in options for value in option.get("enum") or [option["const"]]]
            merged = {"type": types.pop(), "enum": values}
        else:
            raise _refusal(path, "the only union of types is `int | str`. Use one optional field for each.")
        schema = self.convert(_overlaid(merged, node, keyword), path, inside, keyed=keyed)
        if len(options) < len(node[keyword]):
            _allow_null(node, schema)
        return schema

    def _object(self, node: Object, schema: Object, path: str, inside: tuple[str, ...], keyed: bool) -> None:
        values = node.get("additionalProperties") or next(
            iter(node.get("patternProperties", {}).values()), None
        )
        if "properties" in node:
            schema["properties"] = {
                name: self.convert(field, f"{path}.{name}", inside, keyed=keyed)
                for name, field in node["properties"].items()
            }
            if node.get("required"):
                schema["required"] = node["required"]
            for name, field in schema["properties"].items():
                immutable = any(rule["rule"] == "self == oldSelf" for rule in field.get(RULES, []))
                # A field's own rule does not run when the field is added or removed.
                if immutable and "default" not in field and name not in node.get("required", []):
                    cel = _cel_name(name)
                    rule = {
                        "rule": f"has(self.{cel}) == has(oldSelf.{cel})",
                        "message": f"{name} is immutable",
                    }
                    schema[RULES] = [*schema.get(RULES, []), rule]
            if values:
                schema[FREE_FORM] = True
        elif isinstance(values, dict):
            schema["additionalProperties"] = self.convert(values, f"{path}[*]", inside, keyed=keyed)
        else:
            schema[FREE_FORM] = True

    def _array(self, node: Object, schema: Object, path: str, inside: tuple[str, ...], keyed: bool) -> None:
        keys = node.get(LIST_KEYS, [])
        items = schema["items"] = self.convert(
            node.get("items", {}), f"{path}[*]", inside, keyed=keyed and bool(keys)
        )
        if keys:
            fields = items.get("properties", {})
            schema[LIST_TYPE] = "map"
            schema[LIST_KEYS] = [key if key in fields else to_camel(key) for key in keys]
            for key in schema[LIST_KEYS]:
                field = fields.get(key, {})
                if field.get("type") not in _SCALARS or field.get("nullable"):
                    raise _refusal(
                        path, f'the ListKey "{key}" is not a string, number or boolean field of its items.'
                    )
                if key not in items.get("required", []) and "default" not in field:
                    raise _refusal(path, f'the ListKey "{key}" must be a required field.')
        elif node.get("uniqueItems"):
            if items.get("type") not in _SCALARS:
                raise _refusal(
                    path, "a set can hold only strings, numbers or booleans. Use a list with a ListKey."
                )
            schema[LIST_TYPE] = "set"


def _constraints(node: Object, path: str) -> Object:
    schema = {key: value for key, value in node.items() if key in _COPIED or key.startswith("x-kubernetes-")}
    if "const" in node:
        schema["enum"] = [node["const"]]
    if "enum" in schema and "type" not in schema:
        raise _refusal(
            path, "its choices must all have one type. Write an optional one as `Literal[...] | None`."
        )
    if node.get("format") in _FORMATS:
        schema["format"] = node["format"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            schema[bound], schema[exclusive] = node[exclusive], True
    for bound in ("minimum", "maximum") if node.get("type") == "integer" else ():
        if abs(schema.get(bound, 0)) > 2**53:  # The server makes it a float, so 2**63 - 1 would overflow.
            del schema[bound]
            schema.pop(f"exclusive{bound.title()}", None)
    # Escaped punctuation and character classes hold no syntax.
    syntax = re.sub(r"\[(?:\\.|[^\]])*\]", "c", re.sub(r"\\\W", "c", node.get("pattern", "")))
    if found := _NOT_IN_GO.search(syntax):
        raise _refusal(path, f"the API server's regular expressions (RE2) have no `{found[0]}`.")
    return schema


def _allow_null(node: Object, schema: Object) -> None:
    """Where the default is None, null and absent are the same, and the server drops the null."""
    if node.get("default", ...) is not None:
        schema["nullable"] = True
        if "enum" in schema:  # The server rejects null for an enum, but not for one inside allOf.
            schema["allOf"] = [{"enum": schema.pop("enum")}]


def _pruned(default: Any, schema: Object) -> Any:
    """Without the nulls that stand for an absent field, and with sets in the same order in every process."""
    if isinstance(default, list):
        items = [_pruned(item, schema.get("items", {})) for item in default]
        return sorted(items, key=str) if schema.get(LIST_TYPE) == "set" else items
    if not isinstance(default, dict):
        return default
    fields, others = schema.get("properties", {}), schema.get("additionalProperties", {})
    return {
        name: _pruned(item, fields.get(name, others))
        for name, item in default.items()
        if item is not None or name not in fields or fields[name].get("nullable")
    }


def _check_default(node: Object, path: str) -> None:
    """Pydantic does not validate defaults, but the API server does."""
    default = node["default"]
    if default not in node.get("enum", [default]):
        raise _refusal(path, f"its default, {default!r}, is not one of its choices.")
    if options := {option: node[key] for key, option in _FIELD_OPTIONS.items() if key in node}:
        plain: Any = float if node.get("type") == "number" else type(default)
        try:
            TypeAdapter(Annotated[plain, Field(**options)]).validate_python(default)
        except ValidationError as error:
            raise _refusal(
                path, f"its default, {default!r}, is invalid. {error.errors()[0]['msg']}."
            ) from None
        except TypeError:  # The bound does not apply to a value of that type.
            raise _refusal(path, f"its default, {default!r}, has the wrong type.") from None


def _overlaid(base: Object, node: Object, consumed: str) -> Object:
    merged = {**base, **{key: value for key, value in node.items() if key != consumed}}
    if RULES in base and RULES in node:
        merged[RULES] = [*base[RULES], *(rule for rule in node[RULES] if rule not in base[RULES])]
    return merged


def _cel_name(name: str) -> str:
    if _CEL_WORDS.fullmatch(name):
        return f"__{name}__"
    for text, word in (("__", "underscores"), (".", "dot"), ("-", "dash"), ("/", "slash")):
        name = name.replace(text, f"__{word}__")
    return name
