"""The interface to start, read and control runs. The command line, the web page and `Project` all use it."""

from pathlib import Path

from trimtab.workflow.api.engine import Engine, LogFile, RunDetails
from trimtab.workflow.local.request import LATEST, Options, RunRequest

__all__ = ["LATEST", "Engine", "LogFile", "Options", "RunDetails", "RunRequest", "connect"]


def connect(
    path: Path,
    cluster: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    store: str | None = None,
) -> Engine:
    """Imports only the engine in use. The cluster engine takes longer to load than a short run takes.

    With `store`, the runs published there can be read too. On a cluster, each run names its own store.
    """
    if cluster:
        from trimtab.workflow.api.cluster import ClusterEngine

        return ClusterEngine(path, namespace, context)
    if store:
        from trimtab.workflow.api.shared import SharedEngine

        return SharedEngine(path, store)
    from trimtab.workflow.api.local import LocalEngine

    return LocalEngine(path)
