"""Prints manifests as YAML that kubectl reads back unchanged."""

import re
from collections.abc import Iterable

import yaml

from trimtab.kube.objects import Object


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# PyYAML quotes only what it would itself misread. kubectl also takes `y` for true and `1e-5` for a number.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yYnN]$"), list("yYnN"))
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?(?:[0-9_.]+(?:[eE][-+]?[0-9_]+)?|0[oOxXbB][0-9a-fA-F_]+)$"),
    list("-+0123456789."),
)


class _BlockDumper(_Dumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        # YAML parsers disagree on which other characters end a line in a block.
        is_block = "\n" in value and value.replace("\n", "").isprintable()
        return super().represent_scalar(tag, value, "|" if is_block else style)


def to_yaml(manifests: Iterable[Object], *, blocks: bool = False, width: int = 100) -> str:
    """With `blocks`, text of several lines is written as it is, so that it can be read and diffed."""
    dumper = _BlockDumper if blocks else _Dumper
    return yaml.dump_all(
        manifests, Dumper=dumper, sort_keys=False, allow_unicode=True, explicit_start=True, width=width
    )
