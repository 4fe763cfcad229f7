import asyncio

import pytest

from trimtab.kube.client import ToolkitClient
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.preview.files import InputObject
from trimtab.operator.preview.plan import preview
from trimtab.operator.reconcile.children.manifest import as_manifest


@pytest.fixture
def plan(cluster, proxy):
    def make(operator, *objects, namespace=cluster.namespace):
        given = [InputObject("file:1", as_manifest(obj)) for obj in objects]

        async def work():
            async with ToolkitClient(proxy.kubeconfig, field_manager=operator.name) as client:
                return await preview(declaration_of(operator), client, given, namespace, "")

        report = asyncio.run(work())
        # A delete says that it is a dry run in its body. The scenarios look for what it would delete.
        assert [w for w in proxy.writes() if "dryRun=All" not in w[1] and w[0] != "DELETE"] == []
        return report

    return make
