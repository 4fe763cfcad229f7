"""Fills a cache once, with no watch."""

from trimtab.kube.client import Client, rest_of
from trimtab.kube.errors import UnknownKindError
from trimtab.operator.api.declaration import Declaration
from trimtab.operator.api.static_discovery import offline_endpoint
from trimtab.operator.cache.cache import Cache
from trimtab.operator.preview.reading import ConvertingReader


async def take_snapshot(
    operator: Declaration, client: Client | None, namespace: str, operator_class: str
) -> Cache:
    """With no client it is empty. So is a kind of the operator's own that is not installed yet."""
    cache, reader = Cache(operator, namespace, operator_class), client and ConvertingReader(operator, client)
    for kind, store in cache.stores.items():
        own = kind in operator.resources
        try:
            store.listing(
                await rest_of(client).discover(kind)
                if client and not own
                else offline_endpoint(operator, kind)
            )
            for obj in await reader.list(kind, namespace, cache.selectors[kind]) if reader else ():
                store.changed(obj)
        except UnknownKindError as error:
            if not own:
                store.absent(error)
                continue
        store.listed("")
    return cache
