"""Writes a workflow as YAML, laid out as a person would write it."""

import re
import sys
from collections.abc import Mapping, Sequence

import yaml
from msgspec import Struct

from trimtab.yaml_nodes import ListNode, MapNode, Node, Scalar

Data = Node | str | bool | Sequence["Data"] | Mapping[str, "Data"]
_TAG = "tag:yaml.org,2002:"
# A longer list or map gets a line for each item.
_ONE_LINE = 70


class ImportedTask(Struct):
    name: str
    keys: dict[str, Data]
    comment: str = ""
    commented_out: bool = False


def workflow(params: Sequence[Data], tasks: Sequence[ImportedTask]) -> str:
    head = _dump({"params": params[0] if len(params) == 1 else params}, blocks=2) + "\n" if params else ""
    return f"{head}tasks:\n" + "\n".join(map(_task, tasks))


def _task(task: ImportedTask) -> str:
    lines = _dump({task.name: task.keys}, blocks=2).splitlines()
    if task.commented_out:
        lines = [f"# {line}" for line in lines]
    comments = [re.sub(yaml.reader.Reader.NON_PRINTABLE, " ", line) for line in task.comment.splitlines()]
    return "".join(f"  {line}".rstrip() + "\n" for line in (*(f"# {each}" for each in comments), *lines))


class _IndentingDumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _dump(data: Data, blocks: int) -> str:
    return str(
        yaml.serialize(_node(data, blocks), Dumper=_IndentingDumper, width=sys.maxsize, allow_unicode=True)
    )


def _node(data: Data, blocks: int) -> yaml.Node:
    """The first `blocks` levels of maps are never written on one line."""
    if isinstance(data, ListNode | MapNode):
        data = data.items
    if isinstance(data, bool):
        return yaml.ScalarNode(f"{_TAG}bool", str(data).lower())
    if isinstance(data, Scalar) and data.plain:
        tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, data.text, (True, False))
        return yaml.ScalarNode(tag, data.text)
    if isinstance(data, Scalar | str):
        text = data if isinstance(data, str) else data.text
        # PyYAML would leave 1e-3 unquoted, which YAML 1.2 reads as a number.
        style = "|" if "\n" in text else "'" if re.fullmatch(r"[-+.]?\d[\w.+-]*(?<=\d)", text) else None
        return yaml.ScalarNode(f"{_TAG}str", text, style=style)
    if isinstance(data, Mapping):
        pairs = [
            (
                _node(key, 0),
                _scripts(value)
                if key == "run" and isinstance(value, str | list)
                else _node(value, blocks - 1),
            )
            for key, value in data.items()
        ]
        flow = blocks <= 0 and _fit_one_line([node for pair in pairs for node in pair])
        return yaml.MappingNode(f"{_TAG}map", pairs, flow_style=flow)
    items = [_node(item, 0) for item in data]
    return yaml.SequenceNode(f"{_TAG}seq", items, flow_style=_fit_one_line(items))


def _scripts(data: Data) -> yaml.Node:
    if isinstance(data, list):
        return yaml.SequenceNode(f"{_TAG}seq", list(map(_scripts, data)), flow_style=False)
    # In YAML's quotes, each quote of the script would be doubled.
    if isinstance(data, str) and re.search(r"\n|: | #|^[^\w$./]", data):
        return yaml.ScalarNode(f"{_TAG}str", f"{data}\n", style="|")
    return _node(data, 0)


def _fit_one_line(nodes: list[yaml.Node]) -> bool:
    if not all(isinstance(node, yaml.ScalarNode) and not re.search("[{\n]", node.value) for node in nodes):
        return False
    return sum(len(node.value) + 2 for node in nodes) <= _ONE_LINE
