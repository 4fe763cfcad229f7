"""Works out a whole preview: the CRDs, the user's objects, and all that the operator would then do."""

import re
from collections.abc import Sequence
from typing import cast

from trimtab.errors import UserError
from trimtab.kube.client import ToolkitClient, rest_of
from trimtab.kube.errors import ApiError, UnknownKindError
from trimtab.kube.kinds import Endpoint
from trimtab.kube.objects import Object, kind_of
from trimtab.operator.api.crds import crds
from trimtab.operator.api.declaration import Declaration
from trimtab.operator.api.resource import schema_of
from trimtab.operator.api.static_discovery import offline_endpoint
from trimtab.operator.api.strict_fields import mistyped_fields, unknown_fields
from trimtab.operator.crd.install import write_crd
from trimtab.operator.logs import redaction
from trimtab.operator.objects import ownership
from trimtab.operator.preview.dry_run import DryRun, ObjectRef
from trimtab.operator.preview.files import InputObject
from trimtab.operator.preview.reading import other_versions, take_snapshot
from trimtab.operator.preview.report import Report, report_of
from trimtab.operator.preview.simulation import Simulation
from trimtab.operator.serving.admission import admitted
from trimtab.operator.serving.conversion import convert
from trimtab.operator.serving.request import previewing

# When it cannot decode a patched object, the server quotes all of it before the reason.
_QUOTED_OBJECT = re.compile(r'^.*? is invalid: patch: Invalid value: "(?:[^"\\]|\\.)*": ')


async def preview(
    operator: Declaration,
    client: ToolkitClient | None,
    given: Sequence[InputObject],
    namespace: str,
    operator_class: str,
) -> Report:
    """With nothing given, it covers every live parent. With no client, only what is given exists."""
    previewing.set(True)
    dry_run = DryRun(client, operator)
    simulation = Simulation(await take_snapshot(operator, client, namespace, operator_class), dry_run)
    redaction.handled.set(simulation.secrets)
    if client:
        await _install_crds(operator, client, dry_run)
    applied = []
    for place, manifest in given:
        try:
            applied.append(await _apply(operator, client, simulation, redaction.notice(manifest)))
        except UserError as error:
            raise UserError(f"{place}: {ObjectRef.of(manifest)}: {redaction.redact(str(error))}") from None
    if given:
        await simulation.wake_for(applied)
    else:
        simulation.wake_all()
    await simulation.run()
    _note_dropped_fields(operator, simulation)
    if client is None and not simulation.findings:
        known = ", ".join(operator.reconcilers) or "nothing"
        raise UserError(f"{given[0].place}: there is no object that the operator reconciles: {known}.")
    return report_of(simulation, operator.name)


async def _install_crds(operator: Declaration, client: ToolkitClient, dry_run: DryRun) -> None:
    for crd in crds(operator):
        await write_crd(cast(ToolkitClient, dry_run), crd, operator.name)
        draft, spec = dry_run.drafts.get(ObjectRef.of(crd)), crd["spec"]
        for version in spec["versions"]:
            kind = f"{spec['group']}/{version['name']}/{spec['names']['kind']}"
            if draft and draft.latest is not draft.stored:
                reason = "its CRD changes" if draft.stored else "its CRD is not installed yet"
                dry_run.uncheckable[kind] = reason
            elif kind in operator.reconcilers:
                await _check_served(client, kind)


def _note_dropped_fields(operator: Declaration, simulation: Simulation) -> None:
    """The server drops what a changed CRD does not have, and no dry run shows that."""
    for kind in (
        simulation.dry_run.uncheckable.keys() & operator.resources.keys() & simulation.cache.stores.keys()
    ):
        schema = schema_of(operator.resources[kind])
        for obj in (entry.read() for entry in simulation.cache.stores[kind].all()):
            if fields := list(unknown_fields(_body(obj), schema, "")):
                note = f"It will lose {', '.join(fields)}, which the new CRD does not have."
                simulation.findings[ObjectRef.of(obj)].notes.append(note)


def _body(obj: Object) -> Object:
    return {key: obj[key] for key in obj if key not in ("apiVersion", "kind", "metadata")}


async def _check_served(client: ToolkitClient, kind: str) -> None:
    try:
        await rest_of(client).discover(kind)
    except UnknownKindError:
        raise UserError(
            f'The cluster has no kind "{kind}", and the operator would leave the installed CRD as it is. '
            "It would wait, and reconcile nothing."
        ) from None


async def _apply(
    operator: Declaration, client: ToolkitClient | None, simulation: Simulation, manifest: Object
) -> Object:
    cache, kind, metadata = simulation.cache, kind_of(manifest), manifest["metadata"]
    default = cache.namespace or (client.namespace if client else "default")
    namespace = metadata.pop("namespace", "") or default
    if (await _endpoint(operator, client, kind)).namespaced:
        if cache.namespace not in ("", namespace):
            raise UserError(f'it is in the namespace "{namespace}", and --namespace is "{cache.namespace}".')
        metadata["namespace"] = namespace
    if client is None or kind in simulation.dry_run.uncheckable:
        _check_fields(operator, manifest)
    try:
        applied = await simulation.dry_run.apply_as_user(
            manifest, lambda old, new: admitted(operator, new, cache.operator_class, old=old, client=client)
        )
    except ApiError as error:
        raise UserError(f"the server refuses it: {_QUOTED_OBJECT.sub('', str(error))}") from None
    if watched := next((other for other in other_versions(operator, kind) if other in cache.stores), None):
        converted = await convert(operator, applied, watched.rpartition("/")[0])
        applied = await simulation.dry_run.add_version(converted)
    if reconciler := cache.reconcilers.get(kind_of(applied)):
        notes, theirs = simulation.findings[ObjectRef.of(applied)].notes, ownership.class_of(applied)
        if theirs != cache.operator_class:
            flag = f"with --class {theirs}" if theirs else "without --class"
            notes.append(f"It is for another copy of the operator. Plan it {flag}.")
        elif not reconciler.selects(applied["metadata"]):
            notes.append("It lacks the label or annotation by which the operator chooses objects.")
    return applied


async def _endpoint(operator: Declaration, client: ToolkitClient | None, kind: str) -> Endpoint:
    try:
        return await rest_of(client).discover(kind) if client else offline_endpoint(operator, kind)
    except UnknownKindError:  # Its CRD may be on the way.
        return offline_endpoint(operator, kind)


def _check_fields(operator: Declaration, manifest: Object) -> None:
    """The reconcile validates values, but would pass over a misspelt name or a number in quotes."""
    kind = kind_of(manifest)
    if resource := operator.resources.get(kind):
        body = _body(manifest)
        if field := next(unknown_fields(body, schema_of(resource), ""), None):
            raise UserError(f'unknown field "{field}".')
        if problem := next(mistyped_fields(body, schema_of(resource), ""), None):
            raise UserError(f"{problem}.")
    elif meant := [k for k in operator.resources if k.lower().endswith(f"/{manifest['kind'].lower()}")]:
        raise UserError(f'the operator has no kind "{kind}". Did you mean "{meant[0]}"?')
