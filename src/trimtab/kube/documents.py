"""Reads a file of YAML or JSON as kubectl does, within limits on the time and memory that it may cost."""

import math
import re
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

import msgspec
import yaml

from trimtab.errors import UserError

_LARGEST_FILE = 16 * 2**20
_DEEPEST = 100  # The CRDs of pod templates stay under 40.
_CORE = "tag:yaml.org,2002:"
_WORDS = {
    form: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null "))
    for word in words.split(" ")
    for form in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]{1,99}|0b[01]{1,99}|0o?[0-7]{1,99}|0|[1-9][0-9]{0,99})", re.I | re.A)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_HINTS = {
    b"\n\t": "Indent with spaces, not tabs.",
    b"\n```": "Remove the ``` lines, which are Markdown.",
    "\xa0".encode(): "There is a no-break space on this line or the one above. Type a plain space.",
}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Gives only what JSON can hold. PyYAML's own rules differ from Go's on `y`, `1e3`, `1:30` and dates."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        "<": [(f"{_CORE}merge", re.compile("<<$"))],
        None: [(f"{_CORE}float", re.compile(""))],
    }
    yaml_constructors: dict[str | None, Any] = {  # noqa: RUF012
        **{
            tag: yaml.SafeLoader.yaml_constructors[tag]
            for tag in (f"{_CORE}{t}" for t in ("str", "seq", "map"))
        },
        **dict.fromkeys(
            (f"{_CORE}{tag}" for tag in ("null", "bool", "int", "float", "merge")),
            lambda loader, node: _unquoted(loader.construct_scalar(node), node),
        ),
        None: lambda _, node: _refuse(node, f'"{node.tag}" is read as a tag. Put the text in quotes'),
    }


def read_documents(source: str, file: BinaryIO) -> list[tuple[int, Any]]:
    """Each with the line on which it begins."""
    content = file.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise UserError(f"{source}: it is over {_LARGEST_FILE // 2**20} MiB. Split it.")
    try:
        documents = _parse(content)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{source}:{mark.line + 1}:{mark.column + 1}" if mark else source
        problem = error.context if error.problem == "second occurrence" else error.problem
        near = (
            b"\n" + b"\n".join(content.split(b"\n")[max(0, mark.line - 1) : mark.line + 1]) if mark else b""
        )
        hint = next((f" {text}" for sign, text in _HINTS.items() if sign in near), "")
        raise UserError(f"{place}: this is not valid YAML: {problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise UserError(f"{source}:{line}: this is not text: {error.reason}. Save it as UTF-8.") from None
    except UnicodeDecodeError:  # In the escapes of a tag.
        raise UserError(
            f'{source}: this is not valid YAML. Put text that starts with "!" in quotes.'
        ) from None
    except RecursionError:
        raise UserError(f"{source}: it is nested too deeply.") from None
    for line, document in documents:
        if _is_too_deep(document):
            raise UserError(f"{source}:{line}: it is nested too deeply.")
    return documents


def _parse(content: bytes) -> list[tuple[int, Any]]:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):  # YAML has no escape for half of an emoji.
        return [(1, msgspec.json.decode(content))]
    depth = 0
    for event in yaml.parse(content, _Loader):  # Before the composer, which is in C and would crash.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _DEEPEST:
            _refuse(event, "it is nested too deeply")
    loader, documents = _Loader(content), []
    room = 10 * len(content) + 10**6  # Aliases can make a few lines stand for billions.
    while loader.check_node():
        room = _check_nodes(node := loader.get_node(), room)
        documents.append((node.start_mark.line + 1, loader.construct_document(node)))
    return documents


def _check_nodes(root: yaml.Node, room: int) -> int:
    """Makes each key text, and returns the room that is left."""
    pending = [root]
    while pending:
        node = pending.pop()
        room -= len(node.value) * (1 if isinstance(node, yaml.ScalarNode) else 8)
        if room < 0:
            _refuse(root, "its aliases expand too far")
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    _refuse(key, 'a key must be text. Put text that starts with "{" or "[" in quotes')
                if key.tag != f"{_CORE}merge":
                    if key.value in seen:
                        _refuse(key, f'"{key.value}" is given twice')
                    seen.add(key.value)
                    key.tag = f"{_CORE}str"
                pending += (key, value)
    return room


def _unquoted(text: str, node: yaml.Node) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", text):
        _refuse(node, f"Kubernetes has no number {text}. Put it in quotes")
    digits = text if text.startswith("_") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if re.match(r"[-+]?0[0-7]", digits) else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(_DEEPEST + 1):
        holders = [each for each in level if isinstance(each, (dict, list))]
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    return bool(level)


def _refuse(part: Any, problem: str) -> NoReturn:
    raise yaml.MarkedYAMLError(None, None, problem, part.start_mark)
