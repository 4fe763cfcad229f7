"""Reads YAML into nodes that keep their places, and their scalars as typed."""

import codecs
import re

import yaml
from msgspec import Struct

from trimtab.workflow.spec import budget, limits
from trimtab.workflow.spec.diagnostics import START, Place, Problems, quote


class Scalar(Struct, gc=False):
    place: Place
    text: str
    plain: bool = True

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


class Sequence(Struct, gc=False):
    place: Place
    items: "list[Node]"


class Mapping(Struct, gc=False):
    place: Place
    items: "dict[str, Node]"
    keys: dict[str, Place]


Node = Scalar | Sequence | Mapping

# UTF-32's marks come first, because one begins with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_FORBIDDEN = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]"
_CORE_TAG = r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge)"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def decode(data: bytes, problems: Problems) -> str:
    if len(data) > limits.FILE_BYTES:
        problems.fatal(START, f"the file is over the limit of {limits.FILE_BYTES // 2**20} MiB.")
    unmarked = {0: "utf-16-be", 1: "utf-16-le"}.get(data[:2].find(0), "utf-8")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), unmarked)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        problems.fatal(_end_of(before), f"this is not {encoding.upper()} text. Save the file as UTF-8.")
    # Ctrl-Z is how old Windows tools end a file.
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read(text: str, problems: Problems) -> Node:
    budget.spend(len(text) / 50 + text.count("\n") / 10)
    problems.lines = text.split("\n")
    if sum(text.count(f"{end}%TAG") for end in "\n\r\x85\u2028\u2029") > limits.DIRECTIVES:
        problems.fatal(START, f"the file has more %TAG lines than the limit of {limits.DIRECTIVES:,}.")
    try:
        return _Composer(text, problems).document()
    except yaml.MarkedYAMLError as error:
        _refuse_forbidden(text, problems)
        mark = error.problem_mark
        place = Place(mark.line + 1, mark.column + 1) if mark else START
        problems.fatal(
            place, f"this is not valid YAML: {error.problem}.{_hint(error, place, problems.lines)}"
        )
    except (yaml.YAMLError, UnicodeError):
        _refuse_forbidden(text, problems)
        # libyaml lets through a tag whose escapes are no UTF-8, and PyYAML fails to decode it.
        escape = re.search(r"%[89A-Fa-f][0-9A-Fa-f]", text)
        place = _end_of(text[: escape.start()]) if escape else START
        problems.fatal(
            place, 'this is not valid YAML: a tag cannot be read. Quote text that starts with "!".'
        )


def _refuse_forbidden(text: str, problems: Problems) -> None:
    if forbidden := re.search(_FORBIDDEN, text):
        place = _end_of(text[: forbidden.start()])
        problems.fatal(place, f"YAML cannot hold the character U+{ord(forbidden[0]):04X}. Remove it.")


def _end_of(text: str) -> Place:
    return Place(text.count("\n") + 1, len(text) - text.rfind("\n"))


def _hint(error: yaml.MarkedYAMLError, place: Place, lines: list[str]) -> str:
    line = lines[place.line - 1] if place.line <= len(lines) else ""
    indent = line[: len(line) - len(line.lstrip())]
    if "nesting" in (error.problem or ""):
        return f" The limit is {limits.NESTING} levels."
    if indent.strip(" "):
        return " Indent with plain spaces, not tabs or no-break spaces."
    if any(":\xa0" in near for near in lines[max(0, place.line - 2) : place.line]):
        return ' A no-break space follows a ":" here or on the line above. Type a plain space.'
    if line.startswith("```"):
        return " Remove the ``` lines, which are Markdown."
    if "escape" in (error.problem or "") or "hexdecimal" in (error.problem or ""):
        return (
            " Inside double quotes a backslash starts an escape. Use single quotes, and type the character."
        )
    if "flow" in (error.context or "") and "${" in line:
        return ' Inside [...] or {...}, put quotes around text that holds "${".'
    if "mapping values" in (error.problem or ""):
        return ' Check the indentation. Text that holds ": " needs quotes, or "|" and a line of its own.'
    if error.context_mark and error.context_mark.line + 1 != place.line:
        return f" Check the indentation, quotes and brackets from line {error.context_mark.line + 1} on."
    return ' Text that starts with a quote or a symbol needs quotes around it, or "|" and a line of its own.'


class _Composer:
    """Builds nodes from the parser's events. PyYAML's own composer has no limit on depth, and crashes."""

    def __init__(self, text: str, problems: Problems) -> None:
        self._next = _LOADER(text).get_event
        self._problems = problems
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}
        self._deepest = 0

    def document(self) -> Node:
        documents = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if not (isinstance(node, Scalar) and node.is_null):
                    documents.append(node)
        if not documents:
            self._problems.fatal(START, 'the file is empty. A workflow starts with "tasks:".')
        if len(documents) > 1:
            self._problems.fatal(documents[1].place, "a second YAML document starts here. Keep one per file.")
        return documents[0]

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        assert event.start_mark
        budget.spend(4)
        place = Place(event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", place, depth)
        problems = self._problems
        nodes, characters, deepest = problems.values, problems.characters, self._deepest
        self._deepest = 0
        self._count(place, 1, len(getattr(event, "value", "")), depth)
        tag = getattr(event, "tag", None)
        if tag and not re.fullmatch(_CORE_TAG, tag):
            problems.error(place, f'YAML reads {quote(tag)} as a tag. Quote text that starts with "!".')
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value:
                problems.error(place, "a program cannot be given the character NUL. Remove it.")
            node = Scalar(place, event.value, plain=not event.style and not (tag or "").endswith(":str"))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Sequence(place, [])
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                node.items.append(self._node(item, depth + 1))
        else:
            node = self._mapping(place, depth)
        if event.anchor:
            size = (problems.values - nodes, problems.characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (node, *size)
        self._deepest = max(self._deepest, deepest)
        return node

    def _alias(self, name: str, place: Place, depth: int) -> Node:
        if name not in self._anchors:
            self._problems.fatal(
                place,
                f'no anchor {quote("&" + name)} ends before this alias. Quote text that starts with "*".',
            )
        node, nodes, characters, height = self._anchors[name]
        self._count(place, nodes, characters, depth + height)
        return node

    def _count(self, place: Place, nodes: int, characters: int, depth: int) -> None:
        self._problems.count(place, nodes, characters)
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING:
            self._problems.fatal(place, f"this is nested deeper than the limit of {limits.NESTING} levels.")

    def _mapping(self, place: Place, depth: int) -> Mapping:
        mapping = Mapping(place, {}, {})
        merged: list[Node] = []
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key, value = self._node(event, depth + 1), self._node(self._next(), depth + 1)
            if not isinstance(key, Scalar):
                self._problems.error(key.place, 'a key must be text. Quote text that starts with "{" or "[".')
            elif key.text == "<<" and key.plain:
                merged += value.items if isinstance(value, Sequence) else [value]
            elif key.text in mapping.items:
                first = mapping.keys[key.text].line
                self._problems.error(
                    key.place,
                    f"duplicate key {quote(key.text)} (first on line {first}). Rename or remove one.",
                )
            else:
                mapping.items[key.text], mapping.keys[key.text] = value, key.place
        for other in merged:
            if not isinstance(other, Mapping):
                self._problems.error(other.place, '"<<" merges maps, and this is not one.')
                continue
            for name in other.items:
                mapping.items.setdefault(name, other.items[name])
                mapping.keys.setdefault(name, other.keys[name])
        return mapping
