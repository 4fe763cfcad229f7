"""The Widget operator in cloudcoil, which needs Python 3.14."""

import asyncio

from cloudcoil.controller import Controller, Manager
from cloudcoil.models.kubernetes.core.v1 import ConfigMap
from cloudcoil.pydantic import BaseModel
from cloudcoil.resources import Resource
from pydantic import Field


class WidgetSpec(BaseModel):
    size: int
    color: str = "red"


class WidgetStatus(BaseModel):
    ready: bool = False


class Widget(Resource):
    api_version: str = Field(default="examples.trimtab.dev/v1", alias="apiVersion")
    kind: str = "Widget"
    spec: WidgetSpec
    status: WidgetStatus | None = None


async def reconcile(request):
    if widget := request.resource:
        await request.ensure(ConfigMap(data={"size": str(widget.spec.size), "color": widget.spec.color}))
        widget.status = WidgetStatus(ready=True)
    return widget


async def main():
    controller = Controller(Widget, reconcile, all_namespaces=True, workers=32, sync_timeout=300)
    await Manager(controller.owns(ConfigMap)).run()


asyncio.run(main())
