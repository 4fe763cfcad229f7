"""Reads the objects that `-f` names, as kubectl would."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from trimtab.errors import UserError
from trimtab.kube.kinds import split_kind
from trimtab.kube.objects import Object, kind_of
from trimtab.operator.manifest import as_manifest

_MOST_VALUES = 10**6  # Aliases can make a few lines stand for billions.


class Given(NamedTuple):
    place: str  # Its file and line.
    manifest: Object


class _Loader(yaml.SafeLoader):
    bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f'"{key.value}" is given twice', key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


# kubectl takes these for booleans and numbers, and PyYAML would not.
_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yYnN]$"), list("yYnN"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]{1,2}$"),
    list("-+0123456789"),
)
for _tag in ("timestamp", "value"):  # To Kubernetes, a date and "=" are text.
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_objects(names: Sequence[str]) -> list[Given]:
    found: list[Given] = []
    for name in names:
        before = len(found)
        for source, content in _contents(name):
            for line, document in _documents(source, content):
                found += _objects(f"{source}:{line}", document)
        if len(found) == before:
            raise UserError(f"{name}: there is no object in it.")
    return found


def _contents(name: str) -> Iterator[tuple[str, bytes]]:
    try:
        if name == "-":
            yield "stdin", sys.stdin.buffer.read()
        elif Path(name).is_dir():
            for path in sorted(Path(name).iterdir()):
                if path.suffix in (".yaml", ".yml", ".json"):
                    yield str(path), path.read_bytes()
        else:
            yield name, Path(name).read_bytes()
    except OSError as error:
        raise UserError(f"{error.filename or name}: {error.strerror}.") from None


def _documents(source: str, content: bytes) -> list[tuple[int, Any]]:
    try:
        try:
            return [(1, json.loads(content))]  # JSON may be indented with tabs, which YAML refuses.
        except ValueError:
            loader, documents = _Loader(content), []
            while loader.check_node() and (node := loader.get_node()):
                _check_size(node)
                documents.append((node.start_mark.line + 1, loader.construct_document(node)))
            return documents
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{source}:{mark.line + 1}:{mark.column + 1}" if mark else source
        raise UserError(f"{place}: this is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError(f"{source}: this is not text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{source}: it is nested too deeply.") from None
    except ValueError as error:
        raise UserError(f"{source}: this is not valid YAML: {error}.") from None


def _check_size(root: yaml.Node) -> None:
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.CollectionNode):
            pending += [item[1] for item in node.value] if isinstance(node, yaml.MappingNode) else node.value
            if (count := count + len(node.value)) > _MOST_VALUES:
                raise yaml.MarkedYAMLError(None, None, "its aliases expand too far", root.start_mark)


def _objects(place: str, document: Any) -> list[Given]:
    if document is None:
        return []
    if not isinstance(document, dict):
        raise UserError(f"{place}: this is not an object with an apiVersion, a kind and metadata.")
    if str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list):
        return [given for item in document["items"] for given in _objects(place, item)]
    metadata = document.get("metadata")
    if isinstance(metadata, dict) and "name" not in metadata and "generateName" in metadata:
        metadata["name"] = f"{metadata['generateName']}xxxxx"
    try:
        _check_shape(document)
        manifest = as_manifest(document)
        split_kind(kind_of(manifest))
    except UserError as error:
        raise UserError(f"{place}: {error}") from None
    manifest.pop("status", None)
    return [Given(place, manifest)]


def _check_shape(document: Object) -> None:
    """With no server to refuse them, these would break the cache."""
    metadata = document.get("metadata")
    if not isinstance(metadata, dict):
        return
    for field in [field for field, value in metadata.items() if value is None]:
        del metadata[field]
    if not isinstance(metadata.get("namespace", ""), str):
        raise UserError("metadata.namespace must be a string. Put it in quotes.")
    maps = {f"metadata.{field}": metadata.get(field) for field in ("labels", "annotations")}
    if document.get("kind") == "Secret":
        maps |= {field: document.get(field) for field in ("data", "stringData")}
    for field, values in maps.items():
        if values is not None and not (
            isinstance(values, dict) and all(isinstance(value, str) for value in values.values())
        ):
            raise UserError(f"{field} must be a map of strings. Put numbers, true and false in quotes.")
    for field, wanted in (("finalizers", str), ("ownerReferences", dict)):
        items = metadata.get(field, [])
        if not isinstance(items, list) or not all(isinstance(item, wanted) for item in items):
            raise UserError(f"metadata.{field} is not a list of {field}.")
