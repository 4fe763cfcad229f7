"""The versions of one CRD: their order, which is stored, and the webhook that converts them."""

import copy
import re

from trimtab.kube.objects import Object

CONVERSION_PATH = "/convert"


def with_webhook(crd: Object, client_config: Object) -> Object:
    """The CRD with this conversion webhook, if it has several versions."""
    if "conversion" not in crd["spec"]:
        return crd
    crd = copy.deepcopy(crd)
    crd["spec"]["conversion"]["webhook"]["clientConfig"] = client_config
    return crd


def storage_version(crd: Object) -> str:
    return str(next(version["name"] for version in crd["spec"]["versions"] if version["storage"]))


def maturity(version: str) -> tuple[int, ...]:
    """Sorts from old to new: v1alpha1, v1beta1, v1, v2alpha1."""
    if not (parts := re.fullmatch(r"v(\d+)(?:(alpha|beta)(\d*))?", version)):
        return (0,)
    return int(parts[1]), ["alpha", "beta", None].index(parts[2]), int(parts[3] or 0)
