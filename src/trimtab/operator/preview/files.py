"""Reads the objects that `-f` names, as kubectl would."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trimtab.errors import UserError
from trimtab.kube.documents import read_documents
from trimtab.kube.kinds import split_kind
from trimtab.kube.objects import Object, kind_of
from trimtab.operator.reconcile.children.manifest import SET_BY_SERVER, as_manifest

_SUFFIXES = (".yaml", ".yml", ".json")
_SET_BY_USER = {"name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences"}
_METADATA = {*_SET_BY_USER, *SET_BY_SERVER, "selfLink"}


class InputObject(NamedTuple):
    place: str  # Its file and line.
    manifest: Object


def read_objects(names: Sequence[str]) -> list[InputObject]:
    found: list[InputObject] = []
    for name in names:
        before = len(found)
        for source, documents in _files(name):
            for line, document in documents:
                found += _objects(f"{source}:{line}", document)
        if len(found) == before:
            raise UserError(f"{name}: there is no object in it.")
    return found


def _files(name: str) -> Iterator[tuple[str, list[tuple[int, Any]]]]:
    try:
        if name == "-":
            yield "stdin", read_documents("stdin", sys.stdin.buffer)
            return
        if not name:  # As from an unset variable. As a path it is the current folder.
            raise UserError("-f is empty. Give it a file, a folder, or - for standard input.")
        paths = [Path(name)]
        if paths[0].is_dir():
            paths = [p for p in sorted(paths[0].iterdir()) if p.suffix in _SUFFIXES and not p.is_dir()]
        for path in paths:
            with path.open("rb") as file:
                yield str(path), read_documents(str(path), file)
    except OSError as error:
        raise UserError(f"{error.filename or name}: {error.strerror}.") from None


def _objects(place: str, document: Any) -> list[InputObject]:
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
    return [InputObject(place, manifest)]


def _check_shape(document: Object) -> None:
    """Rejects malformed fields, which offline would be ignored or would break the cache."""
    metadata = document.get("metadata")
    if not isinstance(metadata, dict):
        return
    for field in [field for field, value in metadata.items() if value is None]:
        del metadata[field]
    if unknown := metadata.keys() - _METADATA:
        raise UserError(f'unknown field "metadata.{min(unknown)}".')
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
