"""Applies a parent's patches to its children, and builds the Patched condition. It does no I/O."""

import bisect
import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from trimtab.kube.objects import Object, without_nulls
from trimtab.operator.api.desired import Condition
from trimtab.operator.api.resource import InvalidSpecError, models_of
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.logs.redaction import notice
from trimtab.operator.objects.ownership import is_secret
from trimtab.operator.patches.guardrails import objection, selected_labels
from trimtab.operator.patches.merging import merge
from trimtab.operator.patches.model import Patch, opted_in
from trimtab.operator.patches.operations import PatchBudget, PatchError, json_patched

PATCHED = "Patched"
_MOST_PATCHES = 100  # Each is matched against every child, and copies those that it fits.
_WITHHELD = "d2l0aGhlbGQ="
_NAMED = 5


@dataclass
class Patcher:
    patches: list[Patch]
    allowed: tuple[str, ...]
    selected: set[str]
    last_failure: str = ""
    _matched: set[int] = field(default_factory=set)
    _failures: dict[int, str] = field(default_factory=dict)
    _children: list[str] = field(default_factory=list)
    _made_once: bool = False

    @classmethod
    def of(cls, view: ParentView, manifests: Sequence[Object]) -> "Patcher | None":
        resource = view.reconciler.resource
        if resource is None or view.leaving or not (opted := opted_in(models_of(resource)[0])):
            return None
        if not (given := view.parent.get("spec", {}).get(opted[0])):
            return None
        if len(given) > _MOST_PATCHES:
            raise InvalidSpecError(
                f"spec.{opted[0]}: there are {len(given):,}, and the limit is {_MOST_PATCHES}"
            )
        return cls([Patch.model_validate(entry) for entry in given], opted[1], selected_labels(manifests))

    def apply(self, manifest: Object, *, final: bool) -> Object | None:
        """The patched manifest, or None if a patch fails. A `final` child is matched but not patched."""
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        self._children.append(f"{kind}/{name}")
        indexes = [index for index, patch in enumerate(self.patches) if _matches(patch, kind, name)]
        self._matched.update(indexes)
        self._made_once |= final and bool(indexes)
        if final or not indexes:
            return manifest
        # A patch could copy a Secret's values to an annotation, or test guesses at them.
        secrets: Object = manifest.get("data") or {} if is_secret(manifest) else {}
        visible = {**manifest, "data": dict.fromkeys(secrets, _WITHHELD)} if secrets else manifest
        if (patched := self._run(visible, indexes)) is None:
            return None
        if secrets and isinstance(data := patched.get("data"), dict):
            data.update({key: value for key, value in secrets.items() if data.get(key) == _WITHHELD})
        return notice(patched)

    def _run(self, original: Object, indexes: list[int]) -> Object | None:
        def fail(index: int, why: object) -> None:
            self.last_failure = f"patches[{index}] failed on {self._children[-1]}: {why}."
            self._failures.setdefault(index, self.last_failure)

        def judged(result: Object) -> str:
            """Compares with the unpatched manifest, so that several patches cannot do more than one could."""
            return objection(original, result, self.allowed, self.selected)

        results, budget = [original], PatchBudget()
        for index in indexes:
            try:
                results.append(_patched(results[-1], self.patches[index], budget))
            except PatchError as error:
                fail(index, error)
                return None
        if not judged(results[-1]):
            return results[-1]
        # Find the patch at fault by bisection, since checking after each patch is slow.
        culprit = bisect.bisect_left(results, True, 1, len(results) - 1, key=lambda each: bool(judged(each)))
        fail(indexes[culprit - 1], judged(results[culprit]))
        return None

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


def _matches(patch: Patch, kind: str, name: str) -> bool:
    """Only `*` is a wildcard."""
    return patch.kind == kind and fnmatch.fnmatchcase(name, re.sub(r"[?[]", r"[\g<0>]", patch.name))


def _patched(manifest: Object, patch: Patch, budget: PatchBudget) -> Object:
    if (patch.merge is None) == (patch.json_patch is None):
        raise PatchError("it needs either merge or jsonPatch")
    if patch.merge is not None:
        budget.spend(patch.merge)
        result = merge(manifest, patch.merge)
    else:
        result = json_patched(manifest, patch.json_patch or [], budget)
    if not isinstance(result, dict):
        raise PatchError("its result is not an object")
    # Drop nulls: the guardrails read a null as an absent field, but the server may read it as an empty one.
    return dict(without_nulls(result))
