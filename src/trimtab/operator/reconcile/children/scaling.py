"""Preserves a child's replicas when an autoscaler set them, or when the manifest stops stating them."""

import msgspec

from trimtab.kube.objects import Object, field_at
from trimtab.operator.cache.store import CachedObject
from trimtab.operator.objects.managed_fields import REPLICAS_PATH
from trimtab.operator.objects.ownership import APPLIED, REPLICAS
from trimtab.operator.reconcile.children.target import ChildTarget


def yield_replicas(target: ChildTarget, live: CachedObject) -> str | None:
    """Takes the stated replicas out of a scaled child, unless the reconcile has changed them.

    Returns them as JSON if it did.
    """
    assert live.scaled
    manifest, path = target.manifest, live.scaled.path
    if (stated := field_at(manifest, path)) is None:
        return None
    text, marks = msgspec.json.encode(stated).decode(), live.metadata().annotations
    same_manifest = marks[APPLIED] == manifest["metadata"]["annotations"][APPLIED]
    if not same_manifest and marks.get(REPLICAS) != text:
        return None
    del field_at(manifest, path[:-1])[path[-1]]
    if stated != field_at(live.read(), path):
        target.scaled_by = live.scaled.by
    return text


def prepare(target: ChildTarget, operator: str) -> None:
    """Records the stated replicas in an annotation, so that a later reconcile sees whether they changed."""
    manifest, live = target.manifest, target.live
    path = live.scaled.path if live and live.scaled else REPLICAS_PATH
    if (stated := field_at(manifest, path)) is not None:
        text = manifest["metadata"]["annotations"][REPLICAS] = msgspec.json.encode(stated).decode()
        # After a replacement we own the scaled number. Keep it while the stated one is unchanged.
        if live and live.metadata().annotations.get(REPLICAS) == text and _holds(live.owned(operator)):
            _copy(live, manifest, path)
    elif live:
        carry_over(manifest, live, live.owned(operator))


def carry_over(manifest: Object, live: CachedObject, owned: Object) -> None:
    """Copies the live replicas if we own the field, since an apply without it would reset it."""
    if _holds(owned) and field_at(manifest, REPLICAS_PATH) is None:
        _copy(live, manifest, REPLICAS_PATH)


def inherit(manifest: Object, replaced: CachedObject) -> None:
    """A child that is deleted and created again starts at the size that it had been scaled to."""
    if replaced.scaled and field_at(manifest, replaced.scaled.path) is None:
        _copy(replaced, manifest, replaced.scaled.path)


def sets_replicas(manifest: Object) -> bool:
    return field_at(manifest, REPLICAS_PATH) is not None


def undoes_scaling(manifest: Object, live: CachedObject) -> bool:
    if live.scaled is None or not live.scaled.certain:
        return False
    return field_at(manifest, live.scaled.path) not in (None, field_at(live.read(), live.scaled.path))


def _holds(owned: Object) -> bool:
    return "f:replicas" in owned.get("f:spec", ())


def _copy(source: CachedObject, manifest: Object, path: tuple[str, ...]) -> None:
    if (value := field_at(source.read(), path)) is not None:
        for name in path[:-1]:
            manifest[name] = manifest.get(name) or {}
            manifest = manifest[name]
        manifest[path[-1]] = value
