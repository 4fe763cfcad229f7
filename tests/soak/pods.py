"""Ends or evicts the running pods of simulated nodes, and keeps its own account of what ran."""

import asyncio
import json
import random
from collections import defaultdict

import msgspec
from soak.shapes import outcome_of

from trimtab import ApiError, Client
from trimtab.kube.errors import UnreachableError
from trimtab.kube.watch import Watch
from trimtab.operator.cache.store import KindStore
from trimtab.testing.background import Background
from trimtab.workflow.cluster import names
from trimtab.workflow.pod.task_spec import SPEC_FILE

POD = "v1/Pod"


class Pods:
    def __init__(self, cluster, evicted_share=0.0):
        # A run's name, to each instance and attempt, to the uids of the Jobs that ran it to its end.
        self.finished = defaultdict(lambda: defaultdict(set))
        self.evicted = set()  # The names of the Jobs.
        self._cluster, self._evicted_share = cluster, evicted_share
        self._client = Client(cluster.kubeconfig)
        self._client.namespace = cluster.namespace
        self._taken = set()

    def __enter__(self):
        self._cluster.simulate_nodes(2)
        self._background = Background()
        self._running = self._background.start(self._run())
        return self

    def __exit__(self, *_):
        self._background.close()

    def check(self):
        if self._running.done():
            self._running.result()

    async def _run(self):
        def changed(_, entry):
            if entry and entry.uid not in self._taken and entry.read()["status"]["phase"] == "Running":
                self._taken.add(entry.uid)
                tasks.create_task(self._play(entry.read()))

        store = KindStore(POD, "")
        store.on_change.append(changed)
        async with self._client, asyncio.TaskGroup() as tasks:
            await Watch(self._client, POD, store, self._cluster.namespace).run()

    async def _play(self, pod):
        labels, notes = pod["metadata"]["labels"], pod["metadata"]["annotations"]
        run, instance, job = labels[names.WORKFLOW], notes[names.INSTANCE], labels[names.PART]
        dice = random.Random(job)
        await asyncio.sleep(dice.uniform(0, 1))
        # As on a real node, it does not start without its ConfigMap, which tells it the attempt.
        while not (order := await _persist(lambda: self._client.get("v1/ConfigMap", job))):
            if not await _persist(lambda: self._client.get(POD, pod["metadata"]["name"])):
                return
            await asyncio.sleep(1)
        attempt = json.loads(order["data"][SPEC_FILE])["record"].get("attempts", 0) + 1
        if dice.random() < self._evicted_share:
            await _persist(lambda: self._evict(pod["metadata"]["name"]))
            self.evicted.add(job)
        else:
            self.finished[run][instance, attempt].add(labels["batch.kubernetes.io/controller-uid"])
            await _persist(lambda: self._end(pod, outcome_of(run, instance, attempt)))

    async def _evict(self, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        await self._client._rest.call("create", POD, None, name, None, eviction, subresource="eviction")

    async def _end(self, pod, outcome):
        ended = {"exitCode": outcome.exit_code, "message": msgspec.json.encode(outcome).decode()}
        (main,) = pod["status"]["containerStatuses"]
        status = {
            "phase": "Failed" if outcome.exit_code else "Succeeded",
            "containerStatuses": [main | {"ready": False, "state": {"terminated": ended}}],
        }
        await self._client.patch(POD, pod["metadata"]["name"], {"status": status}, subresource="status")


async def _persist(request):
    """Outlasts a restart of the API server, which may refuse anything while it starts."""
    for _ in range(300):
        try:
            return await request()
        except (ApiError, UnreachableError) as error:
            if isinstance(error, ApiError) and error.code in (404, 422):  # It is gone, or has ended.
                return None
            problem = error
        await asyncio.sleep(1)
    raise problem
