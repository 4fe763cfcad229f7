"""The floor: a bare loop with 32 workers, and no validation, conditions, retries or error handling."""

import asyncio

import msgspec
from bare import apply, apply_settings, open_session, settings_of

GROUP = "/apis/examples.trimtab.dev/v1"
widgets, settings, queued, queue = {}, {}, set(), asyncio.Queue()


def keep(store, obj, gone=False):
    key = obj["metadata"]["namespace"], obj["metadata"]["name"]
    obj["metadata"].pop("managedFields", None)
    store[key] = None if gone else obj
    if key not in queued:
        queued.add(key)
        queue.put_nowait(key)


async def list_into(session, store, url):
    async with session.get(url) as response:
        listed = msgspec.json.decode(await response.read())
    for obj in listed["items"]:
        keep(store, obj)
    return f"{url}&watch=true&resourceVersion={listed['metadata']['resourceVersion']}"


async def watch_into(session, store, url):
    async with session.get(url) as response:
        async for line in response.content:
            event = msgspec.json.decode(line)
            keep(store, event["object"], event["type"] == "DELETED")


async def work(session):
    while True:
        key = await queue.get()
        if widget := widgets.get(key):
            if (settings.get(key) or {}).get("data") != settings_of(widget):
                keep(settings, await apply_settings(session, widget))
            status = {"ready": True, "observedGeneration": widget["metadata"]["generation"]}
            if widget.get("status") != status:
                body = {"apiVersion": widget["apiVersion"], "kind": "Widget", "status": status}
                keep(
                    widgets,
                    await apply(session, f"{GROUP}/namespaces/{key[0]}/widgets/{key[1]}/status", body),
                )
        queued.discard(key)
        if (latest := widgets.get(key)) and widget and latest["spec"] != widget["spec"]:
            keep(widgets, latest)


async def main():
    async with open_session() as session:
        sources = [
            (widgets, f"{GROUP}/widgets?labelSelector="),
            (settings, "/api/v1/configmaps?labelSelector=app=widgets"),
        ]
        watches = [watch_into(session, store, await list_into(session, store, url)) for store, url in sources]
        await asyncio.gather(*watches, *(work(session) for _ in range(32)))


asyncio.run(main())
