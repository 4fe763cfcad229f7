"""Edits a workflow's text so that its defaults are the params that a run was given."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml
from msgspec import structs

from trimtab.errors import UserError
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.model import WorkflowFile


def pin(file: Path, given: Mapping[str, str]) -> dict[str, str]:
    """Rewrites the file. Returns the params that it could not hold, such as one behind a YAML alias."""

    def load(text: str, params: Mapping[str, str]) -> WorkflowFile:
        found = loading.parse(text, file, params, to_run=False, warn=False, param_files=file.parent)
        # These two say how a value was given, which is what is being changed.
        tasks = {name: structs.replace(task, unseen_params={}) for name, task in found.tasks.items()}
        return structs.replace(found, given={}, tasks=tasks)

    text = original = loading.read(file)
    wanted, left = load(text, given), dict(given)
    for name, value in given.items():
        rest = {other: left[other] for other in left if other != name}
        # An edit counts only if the workflow then means exactly what it meant with the flag.
        for edited in (text, *_edits(text, name, value)):
            with contextlib.suppress(UserError):
                if load(edited, rest) == wanted:
                    text, left = edited, rest
                    break
    if text != original:
        file.write_text(text, encoding="utf-8")
    return left


def _edits(text: str, name: str, value: str) -> Iterator[str]:
    params = _child(yaml.compose(text, yaml.SafeLoader), "params")
    for written in [value] * value.isprintable() + [json.dumps(value, ensure_ascii=False)]:
        if isinstance(params, yaml.MappingNode):
            yield from (_replace(text, node, written) for node in _leaves(params, name))
        elif params:
            # The defaults come from a file, which tasks may read too. A map after it overrides them.
            for key in reversed(name.split(".")):
                written = f"{{{json.dumps(key, ensure_ascii=False)}: {written}}}"
            yield _append(text, params, written)


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def _leaves(node: yaml.Node, path: str) -> Iterator[yaml.Node]:
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value == path:
            yield value
        elif path.startswith(f"{key.value}."):
            yield from _leaves(value, path[len(key.value) + 1 :])


def _end(node: yaml.Node) -> int:
    """A block list's own end lies after the comments and the indent that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(node.value[-1] if isinstance(node, yaml.SequenceNode) else node.value[-1][1])
    return int(node.end_mark.index)


def _replace(text: str, node: yaml.Node, written: str) -> str:
    before, old = text[: node.start_mark.index], text[node.start_mark.index : _end(node)]
    is_block_list = isinstance(node, yaml.SequenceNode) and not node.flow_style
    # A block list may stand as far left as its key, and a value in brackets may not.
    space = " " if is_block_list or before.endswith(":") else ""
    return f"{before}{space}{written}{old[len(old.rstrip()) :]}{text[_end(node) :]}"


def _append(text: str, params: yaml.Node, written: str) -> str:
    start, end = params.start_mark.index, _end(params)
    if not isinstance(params, yaml.SequenceNode):
        return f"{text[:start]}[{text[start:end]}, {written}]{text[end:]}"
    if params.flow_style:
        return f"{text[: end - 1].rstrip().rstrip(',')}, {written}{text[end - 1 :]}"
    return f"{text[:end]}\n{' ' * params.start_mark.column}- {written}{text[end:]}"
