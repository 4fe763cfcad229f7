import asyncio

import pytest

from trimtab import Client
from trimtab.operator.preview.files import Given
from trimtab.operator.preview.plan import preview
from trimtab.operator.reconcile.manifest import as_manifest


@pytest.fixture
def plan(cluster, proxy):
    def make(operator, *objects, namespace=cluster.namespace):
        given = [Given("file:1", as_manifest(obj)) for obj in objects]

        async def work():
            async with Client(proxy.kubeconfig, field_manager=operator.name) as client:
                return await preview(operator, client, given, namespace, "")

        report = asyncio.run(work())
        # A delete says that it is a dry run in its body. The scenarios look for what it would delete.
        assert [w for w in proxy.writes() if "dryRun=All" not in w[1] and w[0] != "DELETE"] == []
        return report

    return make
