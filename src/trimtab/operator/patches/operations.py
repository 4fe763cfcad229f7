"""Carries out a user's JSON Patch, within limits on the time and memory that it may cost."""

import copy
from typing import Any

from trimtab.kube.objects import Object, clipped

_MOST_VALUES = 2_000  # Each `copy` can double an object, and the guardrails look at every value.
_DEEPEST = 64  # Built-in kinds stay under 20.
_TEXT_PER_VALUE = 1024  # Characters that count as one value. The budget then exceeds what etcd stores.


class PatchError(Exception):
    pass


class PatchBudget:
    """How much more a run of patches may put into one object."""

    def __init__(self) -> None:
        self._left = _MOST_VALUES

    def spend(self, value: Any, depth: int = 0) -> None:
        self._left -= 1 + (len(value) // _TEXT_PER_VALUE if isinstance(value, str) else 0)
        if self._left < 0:
            raise PatchError(f"it makes the object too large. Patches may set {_MOST_VALUES:,} values")
        if depth > _DEEPEST:
            raise PatchError("it is nested too deeply")
        if isinstance(value, dict):
            self._left -= sum(map(len, value)) // _TEXT_PER_VALUE
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self.spend(item, depth + 1)


def json_patched(document: Any, operations: list[Object], budget: PatchBudget) -> Any:
    """Changes neither argument. The library's messages quote the document, so they are not passed on."""
    import jsonpatch

    library_errors = jsonpatch.JsonPatchException, jsonpatch.JsonPointerException
    document = copy.deepcopy(document)
    for index, operation in enumerate(operations):
        op, path = operation.get("op"), operation.get("path")
        source = operation.get("from") if op in ("copy", "move") else ""
        if not (isinstance(op, str) and isinstance(path, str) and isinstance(source, str)):
            raise PatchError(f"jsonPatch[{index}] is not an operation with all of its fields")
        step = f"jsonPatch[{index}] ({clipped(f'{op} {path}', 200)})"
        try:
            taken = op in ("copy", "move")
            value = jsonpatch.JsonPointer(source).resolve(document) if taken else operation.get("value")
            budget.spend(value, path.count("/"))
            own = {**operation, "value": copy.deepcopy(value)} if "value" in operation else operation
            document = jsonpatch.apply_patch(document, [own], in_place=True)
        except jsonpatch.JsonPatchTestFailed:
            raise PatchError(f"{step} does not hold") from None
        except jsonpatch.InvalidJsonPatch:
            raise PatchError(f"{step} is not an operation with all of its fields") from None
        except (*library_errors, TypeError, ValueError, LookupError):
            raise PatchError(f"{step} names a place that does not exist{_advice(op, path)}") from None
    return document


def _advice(op: str, path: str) -> str:
    if path and not path.startswith("/"):
        return ". Write a path with slashes, as in /spec/replicas"
    return ". Use merge, which also adds the fields above it" if op == "add" else ""
