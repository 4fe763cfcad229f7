"""The cluster's warnings about Jobs and pods that do not start. A quota's refusal shows only there."""

import contextlib
import re
import time

from trimtab import ApiError, Context

_SHORTEST_PAUSE = 2.0
# To list events the server reads all of a namespace's, so wait longer after a slow answer.
_PAUSE_PER_SECOND_TAKEN = 30


def _without_pod_name(message: str) -> str:
    """Each try at a refused pod has a new name, which would make one cause look like many."""
    return re.sub(r'^Error creating: pods "[^"]*" is forbidden', "its pod is forbidden", message)


class WarningEvents:
    """Shared by all runs: on a busy cluster every pod is slow, and a request for each would slow it more."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, dict[str, str]]] = {}

    async def about(self, namespace: str, context: Context) -> dict[str, str]:
        """Maps each object's uid to the last warning about it."""
        began = time.monotonic()
        good_until, found = self._latest.get(namespace, (0.0, {}))
        if began < good_until:
            return found
        self._latest = {name: answer for name, answer in self._latest.items() if answer[0] > began}
        self._latest[namespace] = (float("inf"), found)  # Others do not wait for the answer.
        try:
            with contextlib.suppress(ApiError):
                events = await context.client.list("v1/Event", namespace, fields="type=Warning")
                events.sort(key=lambda event: event.get("lastTimestamp") or "")
                found = {
                    e["involvedObject"].get("uid", ""): _without_pod_name(e.get("message", ""))
                    for e in events
                }
        finally:
            now = time.monotonic()
            pause = max(_SHORTEST_PAUSE, (now - began) * _PAUSE_PER_SECOND_TAKEN)
            self._latest[namespace] = (now + min(pause, 120), found)
        return found
