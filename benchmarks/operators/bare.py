"""The least that it takes to write to the API server, shared by the floor and the kopf operator."""

import base64
import os
import ssl
from pathlib import Path

import aiohttp
import msgspec
import yaml


def open_session():
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    return aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=tls),
        headers={"Authorization": f"Bearer {user['token']}"},
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    )


async def apply(session, path, body):
    async with session.patch(
        f"{path}?fieldManager=bare&force=true",
        data=msgspec.json.encode(body),
        headers={"Content-Type": "application/apply-patch+yaml"},
    ) as response:
        return msgspec.json.decode(await response.read())


def settings_of(widget):
    return {"size": str(widget["spec"]["size"]), "color": widget["spec"]["color"]}


async def apply_settings(session, widget):
    name, namespace, uid = (widget["metadata"][key] for key in ("name", "namespace", "uid"))
    owner = {
        "apiVersion": widget["apiVersion"],
        "kind": "Widget",
        "name": name,
        "uid": uid,
        "controller": True,
    }
    metadata = {"name": name, "labels": {"app": "widgets"}, "ownerReferences": [owner]}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": settings_of(widget)}
    return await apply(session, f"/api/v1/namespaces/{namespace}/configmaps/{name}", body)
