"""Times the workflow operator beside a bare script, on a real control plane with simulated nodes."""

import argparse
import asyncio
import contextlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from trimtab import Client
from trimtab.kube.watch import Watch
from trimtab.operator.cache.store import CachedObject, KindStore
from trimtab.testing import Cluster, ControlPlane, nodes
from trimtab.testing.control_plane import free_port
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.controller import preview
from trimtab.workflow.cluster.resource import KIND, Workflow, WorkflowSpec

IMAGE = "trimtab:benchmark"
METRICS_PORT = free_port()


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    gaps: list[float]
    workflow_bytes: int
    plane_cpu: float
    requests: Counter[str]


def chain(length: int) -> str:
    tasks = {f"t{n}": {"run": "true", "needs": [f"t{n - 1}"] if n else []} for n in range(length)}
    return json.dumps({"tasks": tasks})


def sweep(width: int) -> str:
    return json.dumps(
        {"tasks": {"t": {"run": "true", "matrix": {"i": width}}, "gather": {"run": "echo ${t.r}"}}}
    )


def report_a_kilobyte() -> None:
    """Makes each simulated container end with a result that does not compress to nothing."""
    plain = nodes._pod_status

    def with_message(pod: dict, code: int | None) -> dict:
        status = plain(pod, code)
        if ended := status["containerStatuses"][0]["state"].get("terminated"):
            ended["message"] = json.dumps({"state": "succeeded", "results": {"r": os.urandom(512).hex()}})
        return status

    nodes._pod_status = with_message


@contextlib.contextmanager
def fresh_cluster() -> Iterator[tuple[Cluster, Path]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(f"{folder}/plane") as plane,
        Cluster(plane) as cluster,
    ):
        cluster.apply(Workflow.__crd__)
        cluster.wait("apiextensions.k8s.io/v1/CustomResourceDefinition", "workflows.trimtab.dev")
        yield cluster, Path(folder)


def time_jobs(cluster: Cluster, seen: dict[str, float], stop: threading.Event) -> None:
    def changed(_: CachedObject | None, job: CachedObject | None) -> None:
        if job:
            seen.setdefault(job.key[1], time.perf_counter())

    async def watch() -> None:
        async with Client(cluster.kubeconfig) as client:
            jobs = KindStore("batch/v1/Job", "")
            jobs.on_change.append(changed)
            watching = asyncio.create_task(Watch(client, "batch/v1/Job", jobs).run())
            await asyncio.to_thread(stop.wait)
            watching.cancel()

    asyncio.run(watch())


def prepare(contender: str, cluster: Cluster, folder: Path, text: str, runs: int) -> list[str]:
    if contender == "trimtab":
        for number in range(runs):
            cluster.apply(Workflow(name=f"run{number}", spec=WorkflowSpec(workflow=text)))
        flags = [f"--runner-image={IMAGE}", f"--namespace={cluster.namespace}", f"--listen={METRICS_PORT}"]
        return ["-m", "trimtab", "serve", *flags]
    chains = []
    for number in range(runs):
        (file := folder / f"run{number}.yaml").write_text(text)
        chains.append([manifests for _, manifests in preview.parts(file, {}, IMAGE)])
    (folder / "chains.json").write_text(json.dumps(chains))
    return [str(Path(__file__).with_name("bare.py")), cluster.namespace, str(folder / "chains.json")]


def operators_requests() -> Counter[str]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", METRICS_PORT)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    counts: Counter[str] = Counter()
    for sample in (sample for family in families for sample in family.samples):
        if sample.name == "rest_client_requests_total":
            counts[sample.labels["method"]] += int(sample.value)
    return counts


def all_succeeded(cluster: Cluster) -> list[dict]:
    """By one list, since a request for each run would add seconds of the benchmark's own."""

    def succeeded(run: dict) -> bool:
        return run.get("status", {}).get("phase") == "Succeeded"

    return [
        run if succeeded(run) else cluster.wait(KIND, run["metadata"]["name"], succeeded)
        for run in cluster.list(KIND)
    ]


def cpu_of(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(contender: str, text: str, runs: int, jobs: int, gaps: bool = False) -> Cost:
    ended: dict[str, float] = {}
    seen: dict[str, float] = {}
    stop = threading.Event()

    def exit_code(pod: dict) -> int:
        ended.setdefault(pod["metadata"]["labels"][names.PART], time.perf_counter())
        return 0

    with fresh_cluster() as (cluster, folder):
        cluster.simulate_nodes(2, exit_code=exit_code)
        command = [sys.executable, *prepare(contender, cluster, folder, text, runs)]
        if gaps:
            threading.Thread(target=time_jobs, args=(cluster, seen, stop)).start()
        plane = psutil.Process().children()
        plane_before = cpu_of(*plane)
        began, size = time.perf_counter(), 0
        environment = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(command, env=environment, stderr=log) as process,
        ):
            try:
                watched, peak = psutil.Process(process.pid), 0
                while len(ended) < jobs:
                    if process.poll() is not None:
                        raise SystemExit((folder / "log").read_text()[-2000:])
                    peak = max(peak, watched.memory_info().rss)
                    time.sleep(0.1)
                if contender == "trimtab":
                    size = max(len(json.dumps(run)) for run in all_succeeded(cluster))
                wall, cpu = time.perf_counter() - began, cpu_of(watched)
                plane_cpu = cpu_of(*plane) - plane_before
                requests = operators_requests() if contender == "trimtab" else Counter()
                peak = max(peak, watched.memory_info().rss)
            finally:
                process.kill()
                stop.set()
    order = list(ended)
    waits = [seen[after] - ended[before] for before, after in pairwise(order)] if gaps else []
    return Cost(wall, cpu, peak / 1e6, waits, size, plane_cpu, requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["reaction", "many", "sweep"])
    parser.add_argument("--workflows", type=int, default=1000)
    parser.add_argument("--widths", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--contenders", nargs="+", default=["bare", "trimtab"])
    asked = parser.parse_args()
    for contender in asked.contenders if "reaction" in asked.parts else ():
        gaps = measure(contender, chain(100), 1, 100, gaps=True).gaps
        print(
            f"{contender}: from a container's end to the next Job, {statistics.median(gaps) * 1000:.0f} ms",
            flush=True,
        )
    for contender in asked.contenders if "many" in asked.parts else ():
        cost = measure(contender, chain(3), asked.workflows, 3 * asked.workflows)
        print(
            f"{contender}: {asked.workflows} workflows, {cost.wall:.0f} s, "
            f"{cost.cpu:.1f} s of CPU, {cost.megabytes:.0f} MB, "
            f"and {cost.plane_cpu:.1f} s of the control plane's CPU",
            flush=True,
        )
        for method, count in sorted(cost.requests.items()):
            print(f"  {count / asked.workflows / 3:.2f} {method} requests per task")
    report_a_kilobyte()
    for width in asked.widths if "sweep" in asked.parts else ():
        cost = measure("trimtab", sweep(width), 1, width + 1)
        print(
            f"trimtab: a matrix of {width}, per task {cost.wall / width * 1000:.0f} ms and "
            f"{cost.cpu / width * 1000:.1f} ms of CPU, {cost.megabytes:.0f} MB, "
            f"a Workflow of {cost.workflow_bytes} bytes",
            flush=True,
        )


if __name__ == "__main__":
    main()
