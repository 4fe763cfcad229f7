"""The service account that a namespace has chosen for its tasks' pods, as for workload identity."""

from typing import Any

from trimtab import Context

_KIND, _LABEL = "v1/ServiceAccount", "trimtab.dev/runs-tasks"
READS = (_KIND, _LABEL)
# Azure's webhook ignores a pod without this label, even if its account has the annotation.
_AZURE_ACCOUNT, _AZURE_POD = "azure.workload.identity/client-id", "azure.workload.identity/use"


def chosen(context: Context) -> dict[str, Any]:
    """A patch over a pod template. Of several accounts, the first by name counts."""
    if not (accounts := context.list(_KIND, labels={_LABEL: "true"})):
        return {}
    account = accounts[0]["metadata"]
    labels = {_AZURE_POD: "true"} if _AZURE_ACCOUNT in account.get("annotations", {}) else {}
    return {"metadata": {"labels": labels}, "spec": {"serviceAccountName": account["name"]}}
