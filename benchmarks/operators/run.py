"""Measures the Widget operator beside its peers, each on a fresh control plane. Linux only."""

import argparse
import asyncio
import compileall
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import msgspec
from bare import open_session
from prometheus_client.parser import text_string_to_metric_families

from trimtab import Client
from trimtab.operator.crd.install import install_crd
from trimtab.operator.runtime.loading import load_operator
from trimtab.testing import ControlPlane

HERE = Path(__file__).absolute().parent
EXAMPLE = str(HERE.parents[1] / "examples/operators/widget.py")
WIDGET = "examples.trimtab.dev/v1/Widget"
WIDGETS = "/apis/examples.trimtab.dev/v1/namespaces/default/widgets"
CHANGES, IDLE_SECONDS, LIMIT_SECONDS = 100, 5, 900


@contextmanager
def running(command):
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, cwd=HERE, stdout=log, stderr=log, env={**os.environ, "PYTHONPATH": str(HERE)}
        )
        try:
            yield process
        except BaseException:
            log.seek(0)
            print(log.read()[-3000:].decode(errors="replace"), file=sys.stderr)
            raise
        finally:
            process.kill()
            process.wait()


def cpu_seconds(process):
    if process.poll() is not None:
        raise RuntimeError(f"{process.args} exited with {process.returncode}")
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


async def until_quiet(process):
    """Returns its CPU time once it has used almost none for two seconds."""
    before = -1
    while (now := cpu_seconds(process)) - before > 0.02:
        before = now
        await asyncio.sleep(2)
    return now


async def writes(session):
    """As the API server counts them, refused ones included."""
    async with session.get("/metrics") as response:
        lines = [
            line
            for line in (await response.text()).splitlines()
            if line.startswith("apiserver_request_total")
        ]
    return sum(
        int(sample.value)
        for family in text_string_to_metric_families("\n".join(lines))
        for sample in family.samples
        if sample.labels["verb"] in ("APPLY", "PATCH", "POST", "PUT", "DELETE")
        and sample.labels["resource"] in ("widgets", "configmaps", "events", "customresourcedefinitions")
    )


async def open_watch(session, path):
    async with session.get(f"{path}?limit=1") as response:
        version = (await response.json())["metadata"]["resourceVersion"]
    return await session.get(f"{path}?watch=true&resourceVersion={version}")


async def until_ready(session, stream, count, process):
    ready = set()
    while len(ready) < count:
        try:
            async with asyncio.timeout(5):
                line = await stream.content.readline()
        except TimeoutError:
            cpu_seconds(process)
            continue
        if line:
            widgets = [msgspec.json.decode(line)["object"]]
        else:  # The server drops a watcher that falls behind.
            stream = await open_watch(session, WIDGETS)
            async with session.get(WIDGETS) as response:
                widgets = msgspec.json.decode(await response.read())["items"]
        ready.update(
            widget["metadata"]["name"] for widget in widgets if widget.get("status", {}).get("ready")
        )
    stream.close()


async def median_reaction(client, session):
    stream, samples = await open_watch(session, "/api/v1/namespaces/default/configmaps"), []
    for number in range(CHANGES):
        began = time.perf_counter()
        await client.patch(WIDGET, f"widget-{number}", {"spec": {"color": f"shade-{number}"}})
        while f'"shade-{number}"'.encode() not in await stream.content.readline():
            pass
        samples.append(time.perf_counter() - began)
        await asyncio.sleep(0.03)
    stream.close()
    return statistics.median(samples) * 1000


async def populate(plane, client, count):
    await install_crd(client, load_operator(EXAMPLE)._resources[WIDGET].__crd__)
    plane.restart("kube-controller-manager")  # Or its garbage collector would discover the kind in mid-run.
    numbers = iter(range(count))

    async def create():
        for number in numbers:
            widget = {"metadata": {"name": f"widget-{number}"}, "spec": {"size": number}}
            await client.create({"apiVersion": "examples.trimtab.dev/v1", "kind": "Widget", **widget})

    await asyncio.gather(*(create() for _ in range(16)))
    await asyncio.sleep(2)


async def measure(plane, command, count):
    async with Client() as client, open_session() as session, asyncio.timeout(LIMIT_SECONDS):
        await populate(plane, client, count)
        stream, before, began = await open_watch(session, WIDGETS), await writes(session), time.perf_counter()
        server = plane._processes["kube-apiserver"]
        server_before = cpu_seconds(server)
        with running(command) as process:
            await until_ready(session, stream, count, process)
            row = {"Wall s": time.perf_counter() - began, "Server CPU s": cpu_seconds(server) - server_before}
            row["CPU s"] = await until_quiet(process)
            row |= {
                "Peak MiB": peak_mebibytes(process),
                "Writes": (converged := await writes(session)) - before,
            }
        children = await client.list("v1/ConfigMap", "default")
        made = {child["metadata"]["name"]: child["data"].get("size") for child in children}
        if any(made.get(f"widget-{number}") != str(number) for number in range(count)):
            raise RuntimeError(f"{command} reported Widgets ready without their ConfigMaps")
        with running(command) as process:
            row["Restart CPU s"] = await until_quiet(process)
            row["Restart writes"] = (restarted := await writes(session)) - converged
            await asyncio.sleep(IDLE_SECONDS)
            row["Idle writes"] = await writes(session) - restarted
            row["Reaction ms"] = await median_reaction(client, session)
        return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widgets", type=int, nargs="+", default=[2000, 10000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=["floor", "trimtab", "kopf", "cloudcoil"])
    parser.add_argument(
        "--cloudcoil-python", help="a Python 3.14 that has cloudcoil and its Kubernetes models"
    )
    options = parser.parse_args()
    if min(options.widgets) < CHANGES:
        parser.error(f"--widgets must be at least {CHANGES}")
    commands = {
        "floor": [sys.executable, "with_floor.py"],
        "trimtab": [sys.executable, "-m", "trimtab", "operator", "run", EXAMPLE],
        "kopf": [sys.executable, "-m", "kopf", "run", "--standalone", "-A", "--quiet", "with_kopf.py"],
    }
    if options.cloudcoil_python:
        commands["cloudcoil"] = [os.path.abspath(options.cloudcoil_python), "with_cloudcoil.py"]
    elif "cloudcoil" in (options.only or ()):
        parser.error("cloudcoil needs --cloudcoil-python")
    compileall.compile_dir(HERE.parents[1] / "src", quiet=1)  # As pip has compiled the others.
    headed = False
    for count in options.widgets:
        samples = {name: [] for name in options.only or commands}
        # They take turns, so that a busy moment hurts all alike.
        for name in [*samples] * options.repeats:
            with tempfile.TemporaryDirectory() as folder, ControlPlane(folder) as plane:
                os.environ["KUBECONFIG"] = str(plane.kubeconfig)
                samples[name].append(asyncio.run(measure(plane, commands[name], count)))
        for name, rows in samples.items():
            row = {"Widgets": count, "Operator": name}
            row |= {column: statistics.median(each[column] for each in rows) for column in rows[0]}
            if not headed:
                print(f"| {' | '.join(row)} |\n{'| --- ' * len(row)}|")
                headed = True
            cells = (f"{value:.1f}" if isinstance(value, float) else str(value) for value in row.values())
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
