"""Reads manifests and kubeconfigs, in YAML or JSON, into plain data as kubectl does."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from trimtab.kube.objects import without_nulls
from trimtab.yaml_nodes import START, ListNode, MapNode, Node, Scalar, YamlFile, read_file

_BOOLEANS = {
    form: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"))
    for word in words.split()
    for form in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]{1,99}|0b[01]{1,99}|0o?[0-7]{1,99}|0|[1-9][0-9]{0,99})", re.I | re.A)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def read_documents(source: str, stream: BinaryIO) -> list[tuple[int, Any]]:
    """Each document, with the line on which it begins."""
    file = YamlFile(source, allow_nul=True)
    text = file.read(stream)
    # Not all JSON is YAML: JSON may write an emoji as two escapes, which YAML refuses.
    with suppress(msgspec.DecodeError, RecursionError):
        document = msgspec.json.decode(text)
        file.count_node(START, 0, 0, _depth(document))
        return [(1, document)]
    return [(node.place.line, _plain_data(node, file, typed=True)) for node in file.parse(text)]


def read_kubeconfig(path: Path) -> Any:
    """The first document, without its nulls. Scalars stay text, so a context may be named `no` or `1.30`."""
    file = YamlFile(str(path), unique_keys=False)
    documents = file.parse(read_file(file.name))
    return without_nulls(_plain_data(documents[0], file, typed=False)) if documents else {}


def _plain_data(node: Node, file: YamlFile, typed: bool) -> Any:
    if isinstance(node, MapNode):
        return {key: _plain_data(value, file, typed) for key, value in node.items.items()}
    if isinstance(node, ListNode):
        return [_plain_data(item, file, typed) for item in node.items]
    if node.is_null:
        return None
    return _typed_value(node, file) if typed and node.plain else node.text


def _typed_value(node: Scalar, file: YamlFile) -> Any:
    """Follows Go's rules for unquoted text. PyYAML's differ on `y`, `1e3`, `1:30` and dates."""
    text = node.text
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if _NOT_FINITE.fullmatch(text):
        file.fatal(node.place, f"Kubernetes has no number {text}. Put it in quotes.")
    digits = text if text.startswith("_") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if re.match(r"[-+]?0[0-7]", digits) else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def _depth(document: Any) -> int:
    depth, level = 0, [document]
    while level := [each for each in level if isinstance(each, (dict, list))]:
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth
