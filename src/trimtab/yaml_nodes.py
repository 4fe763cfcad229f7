"""Parses YAML into nodes, within limits on time and memory. A node keeps its position and its exact text."""

import re
from collections.abc import Iterator
from typing import BinaryIO, NoReturn

import yaml
from msgspec import Struct

from trimtab.errors import UserError
from trimtab.text import decode

MAX_FILE_BYTES = 16 * 2**20
# Both are counted as if every alias were written out.
MAX_VALUES, MAX_CHARACTERS = 2_000_000, 64 * 2**20
# libyaml compares each `%TAG` directive with all earlier ones.
MAX_DIRECTIVES = 1_000
_CORE_TAG = r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge)"


class Position(Struct, frozen=True, order=True, gc=False):
    line: int
    column: int


START = Position(1, 1)


class Scalar(Struct, gc=False):
    place: Position
    text: str
    # False if quotes or a tag make it a string.
    plain: bool = True

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


class ListNode(Struct, gc=False):
    place: Position
    items: "list[Node]"


class MapNode(Struct, gc=False):
    place: Position
    items: "dict[str, Node]"
    keys: dict[str, Position]


Node = Scalar | ListNode | MapNode


class YamlFile:
    """Parses one file, and raises UserError at the first mistake."""

    max_depth = 100  # The CRDs of pod templates stay under 40.

    def __init__(self, name: str, *, unique_keys: bool = True, allow_nul: bool = False) -> None:
        self.name, self._unique_keys, self._allow_nul = name, unique_keys, allow_nul
        self.lines: list[str] = []
        self._values = self._characters = self._deepest = 0
        # Each anchor's node, with its number of values, its number of characters and its height.
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}

    def error(self, place: Position, message: str) -> None:
        """Reports a mistake that need not stop the parser. A subclass may collect these."""
        self.fatal(place, message)

    def fatal(self, place: Position, message: str) -> NoReturn:
        raise UserError(f"{self.name}:{place.line}:{place.column}: {message}")

    def show(self, word: str) -> str:
        """How a message refers to a tag or an alias. By default it is hidden, since it may be a password."""
        return "this"

    def count(self, place: Position, values: int, characters: int = 0) -> None:
        """Adds to the file's expanded size. Aliases can make a short file expand to a huge one."""
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB"
            self.fatal(place, f"with all that it repeats written out, the file is over the limit of {limit}.")

    def count_node(self, place: Position, values: int, characters: int, depth: int) -> None:
        self.count(place, values, characters)
        self._deepest = max(self._deepest, depth)
        if depth > self.max_depth:
            self.fatal(place, f"this is nested too deeply. The limit is {self.max_depth} levels.")

    def read(self, stream: BinaryIO) -> str:
        data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            self.fatal(START, f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        try:
            text = decode(data)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace").lstrip("\ufeff")
            self.fatal(_end_of(before), f"this is not {error.encoding.upper()} text. Save the file as UTF-8.")
        # Ctrl-Z is how old Windows tools end a file.
        return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")

    def parse(self, text: str) -> list[Node]:
        """The documents that are not empty."""
        self.lines = text.split("\n")
        if sum(text.count(f"{end}%TAG") for end in "\n\r\x85\u2028\u2029") > MAX_DIRECTIVES:
            self.fatal(START, f"the file has more %TAG lines than the limit of {MAX_DIRECTIVES:,}.")
        try:
            # Only PyYAML's parser is used. Its composer has no limit on depth, and overflows the C stack.
            events = iter(yaml.CSafeLoader(text).get_event, None)
            nodes = [self._node(event, events, 0) for event in events if isinstance(event, yaml.NodeEvent)]
        except (yaml.YAMLError, UnicodeError) as error:
            self.fatal(*self._explain(error, text))
        return [node for node in nodes if not (isinstance(node, Scalar) and node.is_null)]

    def _node(self, event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        place = Position(event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                alias = self.show(f"*{event.anchor}")
                self.fatal(place, f'no anchor ends before {alias}. Text that starts with "*" needs quotes.')
            node, values, characters, height = self._anchors[event.anchor]
            self.count_node(place, values, characters, depth + height)
            return node
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self.count_node(place, 1, len(getattr(event, "value", "")), depth)
        tag = getattr(event, "tag", None)
        if tag and not re.fullmatch(_CORE_TAG, tag):
            self.error(
                place, f'YAML reads {self.show(tag)} as a tag. Text that starts with "!" needs quotes.'
            )
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value and not self._allow_nul:
                self.error(place, "a program cannot be given the character NUL. Remove it.")
            node = Scalar(place, event.value, plain=not tag.endswith(":str") if tag else not event.style)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = ListNode(place, [])
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                node.items.append(self._node(item, events, depth + 1))
        else:
            node = self._map(place, events, depth + 1)
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (node, *size)
        self._deepest = max(self._deepest, deepest)
        return node

    def _map(self, place: Position, events: Iterator[yaml.Event], depth: int) -> MapNode:
        node = MapNode(place, {}, {})
        merged: list[Node] = []
        while not isinstance(event := next(events), yaml.MappingEndEvent):
            key, value = self._node(event, events, depth), self._node(next(events), events, depth)
            if not isinstance(key, Scalar):
                self.error(key.place, 'a key must be text. Quote text that starts with "{" or "[".')
            elif key.text == "<<" and key.plain:
                merged += value.items if isinstance(value, ListNode) else [value]
            elif key.text in node.items and self._unique_keys:
                first = f"first on line {node.keys[key.text].line}"
                self.error(key.place, f'duplicate key "{key.text[:200]}" ({first}). Rename or remove one.')
            else:
                node.items[key.text], node.keys[key.text] = value, key.place
        for other in merged:
            if not isinstance(other, MapNode):
                self.error(other.place, '"<<" merges maps, and this is not one.')
                continue
            for name in other.items:
                node.items.setdefault(name, other.items[name])
                node.keys.setdefault(name, other.keys[name])
        return node

    def _explain(self, error: Exception, text: str) -> tuple[Position, str]:
        if forbidden := yaml.reader.Reader.NON_PRINTABLE.search(text):
            place = _end_of(text[: forbidden.start()])
            return place, f"YAML cannot hold the character U+{ord(forbidden[0]):04X}. Remove it."
        if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
            place = Position(mark.line + 1, mark.column + 1)
            if "nesting" in str(error.problem):  # libyaml can look ahead, and reach its own limit first.
                return place, f"this is nested too deeply. The limit is {self.max_depth} levels."
            return place, f"this is not valid YAML: {error.problem}. {_hint(error, place, self.lines)}"
        # libyaml accepts a tag whose %-escapes are not UTF-8, and PyYAML then fails to decode it.
        escape = re.search(r"%[89A-Fa-f][0-9A-Fa-f]", text)
        place = _end_of(text[: escape.start()]) if escape else START
        return place, 'this is not valid YAML: a tag cannot be read. Quote text that starts with "!".'


def read_file(path: str) -> str:
    try:
        with open(path, "rb") as stream:
            return YamlFile(path).read(stream)
    except OSError as error:
        raise UserError(f"{path}: cannot read it: {error.strerror}.") from None


def _end_of(text: str) -> Position:
    return Position(text.count("\n") + 1, len(text) - text.rfind("\n"))


def _hint(error: yaml.MarkedYAMLError, place: Position, lines: list[str]) -> str:
    line, problem = lines[place.line - 1] if place.line <= len(lines) else "", error.problem or ""
    near = lines[max(0, place.line - 2) : place.line]
    if line[: len(line) - len(line.lstrip())].strip(" "):
        return "Indent with plain spaces, not tabs or no-break spaces."
    if any(":\xa0" in each for each in near):
        return 'A no-break space follows a ":" here or on the line above. Type a plain space.'
    if any(each.startswith("```") for each in near):
        return "Remove the ``` lines, which are Markdown."
    if "escape" in problem or "hexdecimal" in problem:
        return "Inside double quotes a backslash starts an escape. Use single quotes, and type the character."
    if "flow" in (error.context or "") and "${" in line:
        return 'Inside [...] or {...}, put quotes around text that holds "${".'
    if "mapping values" in problem:
        return 'Check the indentation. Text that holds ": " needs quotes, or "|" and a line of its own.'
    if error.context_mark and error.context_mark.line + 1 != place.line:
        return f"Check the indentation, quotes and brackets from line {error.context_mark.line + 1} on."
    return 'Text that starts with a quote or a symbol needs quotes around it, or "|" and a line of its own.'
