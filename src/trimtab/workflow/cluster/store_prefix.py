"""Where a namespace's runs live in a store."""

from trimtab import Client
from trimtab.workflow.cluster.names import CONFIG_MAP
from trimtab.workflow.store.backends.by_url import open_url
from trimtab.workflow.store.gc.claims import SOME_CLUSTER


def store_url(url: str, namespace: str) -> str:
    """Whoever can write to a store is trusted by all who read it, so each namespace has its own."""
    if "://" not in url:
        open_url(url)  # Refuses it as it was typed.
    return f"{url.rstrip('/')}/{namespace}"


async def of(client: Client) -> str:
    """A prefix that differs between namespaces of the same name in different clusters.

    Every namespace has this ConfigMap, and unlike the Namespace it is readable by everyone who follows runs.
    """
    found = await client.get(CONFIG_MAP, "kube-root-ca.crt")
    return f"cluster-{found['metadata']['uid']}" if found else SOME_CLUSTER
