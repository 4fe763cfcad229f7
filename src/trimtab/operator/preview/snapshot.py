"""Fills a cache once, with no watch."""

from trimtab.kube.client import Client
from trimtab.kube.errors import UnknownKindError
from trimtab.operator.cache import Cache
from trimtab.operator.declaration import Operator
from trimtab.operator.offline import offline_endpoint


async def take_snapshot(
    operator: Operator, client: Client | None, namespace: str, operator_class: str
) -> Cache:
    """With no client it is empty. So is a kind of the operator's own that is not installed yet."""
    cache = Cache(operator, namespace, operator_class)
    for kind, store in cache.stores.items():
        try:
            store.listing(await client._discover(kind) if client else offline_endpoint(operator, kind))
            for obj in await client.list(kind, namespace, labels=cache.selectors[kind]) if client else ():
                store.changed(obj)
        except UnknownKindError as error:
            if kind not in operator._resources:
                store.absent(error)
                continue
            store.listing(offline_endpoint(operator, kind))
        store.listed("")
    return cache
