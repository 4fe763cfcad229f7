"""Judges a user's object with the operator's own code, when no server can."""

import base64

import jsonpatch
import msgspec

from trimtab.errors import UserError
from trimtab.kube.client import Client
from trimtab.kube.objects import Object, kind_of
from trimtab.operator import logs, redaction
from trimtab.operator.declaration import Operator
from trimtab.operator.preview.applying import unknown_fields
from trimtab.operator.preview.reading import other_versions
from trimtab.operator.serving.admission import Admission
from trimtab.operator.serving.webhooks import hook_path


def check_fields(operator: Operator, manifest: Object) -> None:
    """The reconcile validates values, but would pass over a misspelt name."""
    kind = kind_of(manifest)
    if resource := operator._resources.get(kind):
        schema = resource.__crd__["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        body = {
            key: value for key, value in manifest.items() if key not in ("apiVersion", "kind", "metadata")
        }
        if field := next(unknown_fields(body, schema, ""), None):
            raise UserError(f'unknown field "{field}".')
    elif meant := [k for k in operator._resources if k.lower().endswith(f"/{manifest['kind'].lower()}")]:
        raise UserError(f'the operator has no kind "{kind}". Did you mean "{meant[0]}"?')


async def admit(
    operator: Operator, client: Client | None, operator_class: str, old: Object | None, new: Object
) -> Object:
    """The object as its defaulter leaves it. Raises what its validator refuses it for."""
    admission, kinds = Admission(operator, client, operator_class), [kind_of(new)]
    kinds += other_versions(operator, kinds[0])
    secrets = redaction.handled.get()
    for hook in sorted(operator._hooks, key=lambda hook: hook.stage == "validate"):
        if hook.kind not in kinds or not hook.labels.matches(new["metadata"].get("labels", {})):
            continue
        asked = {
            "operation": "UPDATE" if old else "CREATE",
            "namespace": new["metadata"].get("namespace", ""),
            "userInfo": {},
            "object": new,
            "oldObject": old,
        }
        try:
            verdict = await admission.answer(hook_path(hook), asked)
        finally:  # It takes itself for a request of its own.
            secrets |= redaction.handled.get()
            redaction.handled.set(secrets)
            logs.subject.set(None)
        if not verdict["allowed"]:
            raise UserError(f"the operator refuses it: {verdict['status']['message']}")
        if "patch" in verdict:
            new = jsonpatch.apply_patch(new, msgspec.json.decode(base64.b64decode(verdict["patch"])))
    return new
