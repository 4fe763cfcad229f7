"""Lays a parent's patches over its children, and says how that went. It does no I/O."""

import copy
import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from trimtab.kube.objects import Object, without_nulls
from trimtab.operator.desired import Condition
from trimtab.operator.family import Family
from trimtab.operator.ownership import is_secret
from trimtab.operator.patches.guardrails import objection, selected_labels
from trimtab.operator.patches.merging import merge
from trimtab.operator.patches.model import Patch, opted_in
from trimtab.operator.redaction import notice
from trimtab.operator.resource import models_of

PATCHED = "Patched"
_LARGEST = 2**21  # More than a server stores. Each `copy` can double an object.
_WITHHELD = "d2l0aGhlbGQ="
_NAMED = 5


class _PatchError(Exception):
    pass


@dataclass
class Patching:
    patches: list[Patch]
    allowed: tuple[str, ...]
    selected: set[str]
    _matched: set[int] = field(default_factory=set)
    _failures: dict[int, str] = field(default_factory=dict)
    _children: list[str] = field(default_factory=list)
    _made_once: bool = False

    @classmethod
    def of(cls, family: Family, manifests: Sequence[Object]) -> "Patching | None":
        resource = family.reconciler.resource
        if resource is None or family.leaving or not (opted := opted_in(models_of(resource)[0])):
            return None
        if not (given := family.parent.get("spec", {}).get(opted[0])):
            return None
        return cls([Patch.model_validate(entry) for entry in given], opted[1], selected_labels(manifests))

    def apply(self, manifest: Object, *, final: bool) -> Object | None:
        """None if a patch fails. A child that is `final` is never written again, and is only matched."""
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        self._children.append(f"{kind}/{name}")
        patched, failed = manifest, False
        for index, patch in enumerate(self.patches):
            if patch.kind != kind or not fnmatch.fnmatchcase(name, patch.name):
                continue
            self._matched.add(index)
            self._made_once |= final
            if final or failed:
                continue
            try:
                patched = _patched(patched, patch)
                # Against the author's own, so that no run of patches gets further than one could.
                if problem := objection(manifest, patched, self.allowed, self.selected):
                    raise _PatchError(problem)
            except (_PatchError, RecursionError) as error:
                why = "it is nested too deeply" if isinstance(error, RecursionError) else error
                self._failures.setdefault(index, f"patches[{index}] failed on {kind}/{name}: {why}.")
                failed = True
        return None if failed else notice(patched)

    def condition(self) -> Condition:
        unmatched = [
            f"patches[{index}] matches nothing: there is no {patch.kind}/{patch.name}."
            for index, patch in enumerate(self.patches)
            if index not in self._matched
        ]
        if unmatched and self._children:
            more = " and more" if len(self._children) > _NAMED else ""
            unmatched.append(f"The children are {', '.join(self._children[:_NAMED])}{more}.")
        if self._failures or unmatched:
            message = " ".join([*self._failures.values(), *unmatched])
            return Condition(PATCHED, False, "PatchFailed" if self._failures else "NoMatch", message)
        once = "A child that is made once keeps the patches that it was made with."
        return Condition(PATCHED, True, "Applied", once if self._made_once else "")


def _patched(manifest: Object, patch: Patch) -> Object:
    if (patch.merge is None) == (patch.json_patch is None):
        raise _PatchError("it needs either merge or jsonPatch")
    visible = copy.deepcopy(manifest)
    # A patch could copy a Secret's values to an annotation, or test guesses at them.
    secrets: Object = manifest.get("data") or {} if is_secret(manifest) else {}
    if secrets:
        visible["data"] = dict.fromkeys(secrets, _WITHHELD)
    if patch.merge is not None:
        result = merge(visible, copy.deepcopy(patch.merge))
    else:
        result = _json_patched(visible, patch.json_patch or [])
    if not isinstance(result, dict):
        raise _PatchError("its result is not an object")
    # The guardrails take a null for no field, and the server may take it for an empty one.
    result = without_nulls(result)
    if secrets and isinstance(data := result.get("data"), dict):
        data.update({key: value for key, value in secrets.items() if data.get(key) == _WITHHELD})
    return dict(result)


def _json_patched(document: Any, operations: list[Object]) -> Any:
    """The library's messages quote the document, so they are not passed on."""
    import jsonpatch

    for index, operation in enumerate(operations):
        step = f"jsonPatch[{index}] ({operation.get('op')} {operation.get('path')})"
        try:
            document = jsonpatch.apply_patch(document, [copy.deepcopy(operation)], in_place=True)
        except jsonpatch.JsonPatchTestFailed:
            raise _PatchError(f"{step} does not hold") from None
        except jsonpatch.InvalidJsonPatch:
            raise _PatchError(f"{step} is not an operation with all of its fields") from None
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError, LookupError):
            raise _PatchError(f"{step} names a place that does not exist{_advice(operation)}") from None
        if operation["op"] == "copy" and len(msgspec.json.encode(document)) > _LARGEST:
            raise _PatchError(f"{step} makes the object too large")
    return document


def _advice(operation: Object) -> str:
    if not str(operation.get("path")).startswith("/"):
        return ". Write a path with slashes, as in /spec/replicas"
    return ". Use merge, which also adds the fields above it" if operation.get("op") == "add" else ""
