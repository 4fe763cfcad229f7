"""Times the page in Chromium with 10,000 runs, a 5,000-way matrix and a 1 GB log.

Beside each figure stand the same view of a tiny history, and a plain command that answers the same question.
It needs Chromium on PATH, and 1.2 GB of disk.
"""

import argparse
import asyncio
import contextlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
import yaml
from playwright.sync_api import Browser, sync_playwright

from trimtab import ApiError, Client
from trimtab.testing.control_plane import ControlPlane

TRIMTAB = [sys.executable, "-m", "trimtab"]
CHROMIUM = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
WORKFLOW = """
name: bench
params: {width: 2, bytes: 100}
tasks:
  wide:
    matrix: {i: $width}
    run: echo loss=$((i * 7919 % 5003)) > "$TRIMTAB_RESULTS"
  long:
    run: |
      head -c $bytes < <(yes "INFO epoch 12 step 3400 loss 0.4312 lr 0.0003 grad_norm 1.27 samples/s 5120")
      printf '\\nthe needle\\n'
      echo accuracy=0.5 > "$TRIMTAB_RESULTS"
"""


class History(NamedTuple):
    folder: Path
    # The large run. A cluster's history has none.
    run: str = ""
    flags: tuple[str, ...] = ()


class Case(NamedTuple):
    name: str
    path: str
    # What shows that the view is complete.
    selector: str
    plain: list[str]


class Cost(NamedTuple):
    seconds: float
    server_cpu: float
    browser_cpu: float
    kilobytes: float
    elements: float


def make(folder: Path, runs: int, width: int, log_bytes: int) -> History:
    """The matrix and the log are really run. The other runs are copies of a real one."""
    folder.mkdir()
    (folder / "workflow.yaml").write_text(WORKFLOW)

    def run(*flags: str) -> str:
        subprocess.run([*TRIMTAB, "run", *flags], cwd=folder, check=True, **QUIET)
        return str(json.loads(subprocess.check_output([*TRIMTAB, "status", "--json"], cwd=folder))["run"])

    original = folder / ".trimtab/runs" / run()
    summary = json.loads((original / "run.json").read_text())
    for number in range(runs - 2):
        copy = original.with_name(f"bench-{number:05}")
        copy.mkdir()
        for name in ("journal.jsonl", "graph.json"):
            os.link(original / name, copy / name)
        changes = {
            "run": copy.name,
            "started": summary["started"] - 60 * (number + 1),
            "params": {"width": str(number % 40), "bytes": str(number % 5)},
            "results": {"long.accuracy": str(number * 7919 % 10007 / 10007)},
        }
        (copy / "run.json").write_text(json.dumps(summary | changes))
    return History(folder, run(f"-pwidth={width}", f"-pbytes={log_bytes}"))


async def submit(folder: Path, namespace: str, runs: int) -> History:
    """No operator takes them, so they have params and no results."""
    crd = yaml.safe_load(next(Path(__file__).parents[2].glob("charts/*/crds/workflows.*")).read_text())
    async with Client() as client:
        await client.apply(crd)
        await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        while True:
            with contextlib.suppress(ApiError):
                await client.list("trimtab.dev/v1alpha1/Workflow")
                break
            await asyncio.sleep(0.1)

        async def create(numbers: range) -> None:
            for number in numbers:
                metadata = {"name": f"bench-{number:05}", "namespace": namespace}
                spec = {"workflow": WORKFLOW, "params": {"width": str(number % 40)}}
                kind = {"apiVersion": "trimtab.dev/v1alpha1", "kind": "Workflow"}
                await client.create({**kind, "metadata": metadata, "spec": spec})

        await asyncio.gather(*(create(range(first, runs, 16)) for first in range(16)))
    return History(folder, flags=("--cluster", "-n", namespace))


def cases(history: History) -> list[Case]:
    runs = [*TRIMTAB, "runs", *history.flags]
    lists = [
        Case("List of runs", "/", "tbody tr", runs),
        Case("Runs filtered and sorted", "/?q=width>2&sort=-params.width", "tbody tr", runs),
    ]
    if not history.run:
        return lists
    run, status = f"/runs/{history.run}", [*TRIMTAB, "status", history.run]
    log = str(next((history.folder / ".trimtab" / run[1:] / "logs").glob("long.*")))
    return [
        *lists,
        Case("Plot across all runs", "/compare", ".points", runs),
        Case("Graph, matrix plot and table", f"{run}?task=wide", ".task:has(.points):has(tbody)", status),
        Case("Timeline", f"{run}/timeline?task=wide", "a.line", status),
        Case("End of the log", f"{run}?task=long", "text=the needle", ["tail", log]),
        Case(
            "Search of the whole log",
            f"{run}?task=long&find=NEEDLE",
            ".matches a",
            ["grep", "-i", "NEEDLE", log],
        ),
    ]


@contextlib.contextmanager
def serving(history: History) -> Iterator[tuple[psutil.Popen, str]]:
    command = [*TRIMTAB, "ui", "--port", "0", "-C", str(history.folder), *history.flags]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.terminate()


def cpu(*processes: psutil.Process) -> dict[int, float]:
    used = {}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            used[process.pid] = sum(process.cpu_times()[:2])
    return used


def chromium_processes() -> Iterator[psutil.Process]:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "chrom" in process.name():
                yield process


def visit(browser: Browser, server: psutil.Process, address: str, case: Case) -> Cost:
    """In a new tab with an empty cache, so it counts the page's own files too."""
    origin, _, token = address.partition("/?")
    with browser.new_context() as context:
        page, sizes = context.new_page(), []
        page.on("response", lambda response: sizes.append(int(response.headers.get("content-length", 0))))
        before, began = cpu(server, *chromium_processes()), time.perf_counter()
        page.goto(f"{origin}{case.path}{'&' if '?' in case.path else '?'}{token}", wait_until="commit")
        page.wait_for_selector(case.selector, state="attached", timeout=300_000)
        seconds = time.perf_counter() - began
        after = cpu(server, *chromium_processes())
        used = {pid: total - before.get(pid, 0) for pid, total in after.items()}
        return Cost(
            seconds, used.pop(server.pid), sum(used.values()), sum(sizes) / 1000, page.locator("*").count()
        )


def plainly(command: list[str], folder: Path) -> tuple[float, float]:
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def medians(samples: list[tuple[float, ...]]) -> list[float]:
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def compare(browser: Browser, tiny: History, large: History, repeats: int) -> None:
    """The two take turns, so that a busy machine slows both."""
    with serving(tiny) as small_server:
        visit(browser, *small_server, cases(tiny)[0])
        began = time.perf_counter()
        with serving(large) as (server, address):
            visit(browser, server, address, cases(large)[0])
            took, used = time.perf_counter() - began, cpu(server)[server.pid]
            print(f"From the command to the first list: {took:.2f} s, with {used:.2f} s of server CPU.\n")
            print("| Seconds | Tiny | Large | Server CPU | Browser CPU | kB | Elements | Plain (CPU) |")
            print("| --- " * 8 + "|")
            for small_case, case in zip(cases(tiny), cases(large), strict=True):
                samples = [
                    (visit(browser, *small_server, small_case), visit(browser, server, address, case))
                    for _ in range(repeats)
                ]
                small, cost = (Cost(*medians(list(side))) for side in zip(*samples, strict=True))
                seconds, used = medians([plainly(case.plain, large.folder) for _ in range(repeats)])
                plain = " ".join(case.plain[2:4] if case.plain[:3] == TRIMTAB else case.plain[:1])
                print(
                    f"| {case.name} | {small.seconds:.2f} | {cost.seconds:.2f} | {cost.server_cpu:.2f} "
                    f"| {small.browser_cpu:.2f} / {cost.browser_cpu:.2f} | {cost.kilobytes:,.0f} "
                    f"| {cost.elements:,.0f} | `{plain}` {seconds:.2f} ({used:.2f}) |"
                )
            print(f"\nThe server ends with {server.memory_info().rss / 1e6:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--cluster", action="store_true", help="list runs on a throwaway control plane instead"
    )
    asked = parser.parse_args()
    if not (program := shutil.which("chromium")):
        sys.exit("Chromium is missing: apt-get install chromium")
    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if asked.cluster:
            os.environ["KUBECONFIG"] = str(stack.enter_context(ControlPlane(top)).kubeconfig)
            tiny, large = asyncio.run(submit(top, "tiny", 10)), asyncio.run(submit(top, "large", 10_000))
        else:
            tiny, large = make(top / "tiny", 10, 5, 1000), make(top / "large", 10_000, 5_000, 10**9)
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=program, args=CHROMIUM
        )
        compare(browser, tiny, large, asked.repeats)


if __name__ == "__main__":
    main()
