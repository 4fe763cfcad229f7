"""Describes the public surface, one promise a line. `make surface` records it."""

import dataclasses
import dis
import inspect
import json

import click
from pydantic import BaseModel
from support.project import REPOSITORY

import trimtab
import trimtab.testing
from trimtab.cli.main import trimtab as command_line
from trimtab.operator.api.crds import crds
from trimtab.operator.api.operator import declaration_of
from trimtab.workflow.cluster.controller.operator import build
from trimtab.workflow.spec.schema import SCHEMA

RECORD = REPOSITORY / "tests/promises/surface.txt"


def describe():
    lines = [
        *_module(trimtab),
        *_module(trimtab.testing),
        *_command("trimtab", command_line),
        *_fields("workflow.yaml ", SCHEMA),
        *_fields("workflow.yaml TASK", SCHEMA["definitions"]["task"]),
        *_fields("chart ", json.loads((REPOSITORY / "charts/trimtab/values.schema.json").read_text())),
    ]
    for crd in crds(declaration_of(build("image", with_roiergasias=True))):
        for version in crd["spec"]["versions"]:
            name = f"{crd['metadata']['name']}/{version['name']} "
            lines += _fields(name, version["schema"]["openAPIV3Schema"])
    return sorted(set(lines))


def _module(module):
    for name in module.__all__:
        yield from _value(f"{module.__name__}.{name}", getattr(module, name))


def _value(path, value):
    yield f"{path} (async)" if inspect.iscoroutinefunction(value) else path
    if inspect.isfunction(value):
        yield from _parameters(path, value)
    elif inspect.isclass(value):
        # What pydantic or Python gives a class is theirs to keep.
        members = {
            name: member
            for base in reversed(value.__mro__)
            if base.__module__.startswith("trimtab")
            for name, member in vars(base).items()
        }
        if issubclass(value, BaseModel):
            yield from (f"{path}.{name}" for name in value.model_fields)
        elif "__init__" in members:
            yield from _parameters(path, members["__init__"])
            stored = dis.get_instructions(members["__init__"])
            names = (each.argval for each in stored if each.opname == "STORE_ATTR")
            yield from (f"{path}.{name}" for name in names if name[0] != "_")
        if dataclasses.is_dataclass(value):
            yield from (f"{path}.{field.name}" for field in dataclasses.fields(value) if field.name[0] != "_")
        if "__init_subclass__" in members:
            yield from _parameters(f"class ({path})", members["__init_subclass__"].__func__)
        for name, member in members.items():
            if not name.startswith(("_", "model_")):
                yield from _value(f"{path}.{name}", member)


def _parameters(path, function):
    given = [each for each in inspect.signature(function).parameters.values() if each.name[0] != "_"]
    for position, each in enumerate((each for each in given if each.name not in ("self", "cls")), 1):
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            place = "" if each.kind is each.KEYWORD_ONLY else f"{position}: "
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{path}({place}{each.name}{default})"


def _command(path, command):
    yield f"$ {path}"
    for each in command.params:
        if isinstance(each, click.Argument):
            yield f"$ {path} {each.name.upper() if each.required else f'[{each.name.upper()}]'}"
            continue
        choices = getattr(each.type, "choices", [""] if each.is_flag else ["VALUE"])
        variable = f"(or ${each.envvar})" if each.envvar else ""
        for flag in (*each.opts, *each.secondary_opts):
            for choice in choices:
                words = ["$", path, flag, choice, variable, "(required)" if each.required else ""]
                yield " ".join(filter(None, words))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _command(f"{path} {name}", command.get_command(context, name))
        if path == "trimtab schedule":  # Its first word may be a file, and not a command.
            yield from _command(path, command.make_context(path, ["file"], resilient_parsing=True).command)


def _fields(path, schema):
    for name, field in schema.get("properties", {}).items():
        required = " (required)" if name in schema.get("required", ()) else ""
        default = f" = {json.dumps(field['default'])}" if "default" in field else ""
        yield f"{path}.{name}{default}{required}"
        yield from _fields(f"{path}.{name}", field)
    yield from (f"{path}: {choice}" for choice in schema.get("enum", ()))
    for key, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _fields(path + step, schema[key])
    for choice in schema.get("anyOf", ()):
        yield from _fields(path, choice)


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in describe()))
