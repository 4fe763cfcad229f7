"""Writes the script that reports a stage's metrics files as its results."""

import json
import posixpath
import re
from pathlib import Path

from msgspec import Struct

from trimtab.errors import UserError
from trimtab.yaml_nodes import MapNode, YamlFile, read_file

_CONVERT = "python3 -c 'import json, sys, {0}; json.dump({1}, sys.stdout, default=str)' <"
_AS_JSON = {
    "json": "cat",
    "yaml": _CONVERT.format("yaml", "yaml.safe_load(sys.stdin)"),
    "toml": _CONVERT.format("tomllib", "tomllib.loads(sys.stdin.read())"),
}


class MetricsFile(Struct):
    # As one word of a script.
    word: str
    # As dvc.yaml gives it, with its templates.
    written: str
    format: str


def format_of(file: Path) -> str | None:
    """DVC reads any other file as YAML. That is taken over only if the last run left a map in it."""
    suffix = {"yml": "yaml"}.get(file.suffix[1:].lower(), file.suffix[1:].lower())
    if not file.is_file():
        return suffix if suffix in _AS_JSON else None
    try:
        text = read_file(str(file))
        if suffix == "json":
            return suffix if isinstance(json.loads(text), dict) else None
        if suffix == "toml":
            return suffix
        return "yaml" if [type(node) for node in YamlFile(str(file)).parse(text)] == [MapNode] else None
    except (UserError, ValueError, RecursionError):
        return None


def script(files: list[MetricsFile]) -> str:
    """Several files may use the same names, so each one's results then go under the file's name."""
    commands = [f"{_AS_JSON[file.format]} {file.word}" for file in files]
    if len(files) == 1:
        return f'{commands[0]} > "$TRIMTAB_RESULTS"'
    paths = [posixpath.splitext(re.sub(r"\$\{.*?\}", "", file.written))[0] for file in files]
    choices = (map(posixpath.basename, paths), paths, (f"{path}_{n}" for n, path in enumerate(paths, 1)))
    named = ([re.sub(r"[\W_]+", "_", name).strip("_") for name in names] for names in choices)
    names = next(names for names in named if all(names) and len(set(names)) == len(names))
    form = ", ".join(f'"{name}": %s' for name in names)
    words = " ".join(f'"$({command})"' for command in commands)
    return f"""printf '{{{form}}}' {words} > "$TRIMTAB_RESULTS\""""
