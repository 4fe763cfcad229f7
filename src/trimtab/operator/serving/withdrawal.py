"""Removes what a local run registered, also after `kill -9`. A webhook that is left would block writes."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from trimtab.errors import UserError
from trimtab.kube.client import Client
from trimtab.operator.serving.address import Address

TEMPORARY = "trimtab.dev/temporary"  # The label on what a local run made.


async def withdraw(client: Client, address: Address, objects: Sequence[str]) -> None:
    """Each object is a kind, a slash and a name. One that another run has taken over stays."""
    for kind, _, name in (each.rpartition("/") for each in objects):
        live = await client.get(kind, name, address.service.namespace)
        if live and TEMPORARY in live["metadata"].get("labels", {}):
            config = live["webhooks"][0]["clientConfig"] if live.get("webhooks") else live.get("spec", {})
            if kind == "v1/Service" or address.is_in(config):
                await client.delete(kind, name, address.service.namespace, uid=live["metadata"]["uid"])


def start_watchdog(
    kubeconfig: str | os.PathLike[str] | None, context: str | None, port: int, objects: Sequence[str]
) -> subprocess.Popen[bytes]:
    """Starts a shell that deletes the objects if its stdin closes, which happens when this process dies."""
    command = [sys.executable, "-Pm", __name__, kubeconfig or "", context or "", str(port), *objects]
    waiting = ["/bin/sh", "-c", 'read -r line || exec "$@"', "trimtab-watchdog", *command]
    return subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)


async def _main(kubeconfig: str, context: str, port: str, *objects: str) -> None:
    with suppress(UserError):  # The control plane may have gone too.
        async with Client(kubeconfig or None, context=context or None) as client:
            await withdraw(client, Address.local(int(port)), objects)


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
