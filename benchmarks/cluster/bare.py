"""The floor: makes the same ConfigMaps and Jobs as the operator, with no record, status or error handling."""

import asyncio
import json
import sys
from itertools import pairwise
from pathlib import Path

from trimtab import Client
from trimtab.kube.watch import Watch
from trimtab.operator.cache.store import CachedObject, KindStore

WORKERS = 32


async def main(namespace: str, chains_file: str) -> None:
    # Each chain is a list of parts, and each part a ConfigMap and a Job.
    chains = json.loads(Path(chains_file).read_text())
    following = {a[1]["metadata"]["name"]: b for chain in chains for a, b in pairwise(chain)}
    queue: asyncio.Queue[list[dict]] = asyncio.Queue()

    def pod_changed(_: CachedObject | None, entry: CachedObject | None) -> None:
        pod = entry.read() if entry else {}
        ended = any("terminated" in c["state"] for c in pod.get("status", {}).get("containerStatuses", ()))
        if ended and (part := following.pop(pod["metadata"]["labels"]["job-name"], None)):
            queue.put_nowait(part)

    async def work() -> None:
        while True:
            for manifest in await queue.get():
                await client.create(manifest)

    async with Client() as client:
        client.namespace = namespace
        pods = KindStore("v1/Pod", "")
        pods.on_change.append(pod_changed)
        for chain in chains:
            queue.put_nowait(chain[0])
        await asyncio.gather(Watch(client, "v1/Pod", pods).run(), *(work() for _ in range(WORKERS)))


asyncio.run(main(*sys.argv[1:]))
