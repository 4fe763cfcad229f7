"""The Widget operator in kopf, given every advantage: the floor's client, and no events."""

import kopf
from bare import apply_settings, open_session

WIDGETS = ("examples.trimtab.dev", "v1", "widgets")


@kopf.on.startup()
async def configure(settings, memo, **_):
    settings.posting.enabled = False
    memo.session = open_session()


@kopf.on.create(*WIDGETS)
@kopf.on.update(*WIDGETS)
@kopf.on.resume(*WIDGETS)  # Or what happened to a child while it was down would never be repaired.
async def reconcile(body, patch, memo, **_):
    await apply_settings(memo.session, body)
    if not body.get("status", {}).get("ready"):
        patch.status["ready"] = True
