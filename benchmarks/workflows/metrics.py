"""Times logging a point beside MLflow's local store, and how soon the page draws a curve.

`make benchmark-metrics` installs the peer and runs this. It needs Chromium on PATH.
"""

import argparse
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

from playwright.sync_api import Browser, sync_playwright

QUIET_PEER = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
CHROMIUM = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
DRAWN = "(text) => document.querySelector('.chart:has(.raw)')?.textContent.includes(text)"
# Each takes the number of points, and prints the seconds that its loop took.
LOG_TRIMTAB = """\
import json, os, sys, time
began = time.perf_counter()
for step in range(int(sys.argv[1])):
    print(json.dumps({"step": step, "loss": 1 / (step + 1)}), file=open(os.environ["TRIMTAB_METRICS"], "a"))
print(time.perf_counter() - began)
"""
LOG_MLFLOW = """\
import sys, time, mlflow
mlflow.set_tracking_uri("sqlite:///mlflow.db")
with mlflow.start_run():
    began = time.perf_counter()
    for step in range(int(sys.argv[1])):
        mlflow.log_metric("loss", 1 / (step + 1), step=step, synchronous=sys.argv[2] == "wait")
    mlflow.flush_async_logging()
    print(time.perf_counter() - began)
"""
WORKFLOW = """\
params: {points: 0}
tasks:
  log: {run: python log.py $points, inputs: []}
  long:
    run: |
      seq $points | awk '{ printf "{\\"step\\": %d, \\"loss\\": %.9f}\\n", $1, rand() }' >> "$TRIMTAB_METRICS"
  live:
    run: ln -sf "$TRIMTAB_METRICS" live.jsonl; sleep 600
"""


def call(folder: Path, *command: str) -> str:
    environment = os.environ | QUIET_PEER | {"TRIMTAB_STORE": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def cost(folder: Path, command: list[str]) -> tuple[float, float]:
    """The seconds in the loop, and the CPU seconds of all the command's processes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    loop = float(call(folder, *command).split()[-1])
    return loop, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare_logging(folder: Path, peers_python: str, repeats: int) -> None:
    commands = {
        "trimtab, in a cached task": (50_000, ["trimtab", "run", "--no-cache", "--only=log", "-ppoints={}"]),
        "mlflow.log_metric": (500, [peers_python, "-c", LOG_MLFLOW, "{}", "wait"]),
        "mlflow.log_metric, in the background": (1000, [peers_python, "-c", LOG_MLFLOW, "{}", "go on"]),
    }
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    call(folder, peers_python, "-c", LOG_MLFLOW, "1", "wait")
    for _ in range(repeats):
        for name, (points, command) in commands.items():
            empty, full = (cost(folder, [w.replace("{}", str(n)) for w in command]) for n in (0, points))
            samples[name].append((full[0] / points, (full[1] - empty[1]) / points))
    print("| Microseconds for a point | In the training loop | CPU of all processes |\n| --- | --- | --- |")
    for name, taken in samples.items():
        loop, cpu = (1e6 * statistics.median(column) for column in zip(*taken, strict=True))
        print(f"| {name} | {loop:,.0f} | {cpu:,.0f} |", flush=True)


@contextlib.contextmanager
def curves_of(folder: Path, run: str, task: str) -> Iterator[str]:
    """The address of the task's curves, on a server that has read nothing yet."""
    command = ["trimtab", "ui", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            origin, _, token = server.stdout.readline().decode().strip().partition("/?")
            yield f"{origin}/runs/{run}?task={task}&tab=curves&{token}"
        finally:
            server.terminate()


def time_drawing(folder: Path, browser: Browser, repeats: int) -> None:
    def draw(address: str, points: int) -> tuple[float, float]:
        with browser.new_context(bypass_csp=True) as context:
            (page := context.new_page()).goto(address.replace("&tab=curves", ""))
            seconds = []
            for _ in range(2):
                page.get_by_role("link", name="Log", exact=True).click()
                began = time.perf_counter()
                page.get_by_role("link", name="Curves").dispatch_event("click")
                page.wait_for_function(DRAWN, arg=f"{points:,} points")
                seconds.append(time.perf_counter() - began)
            return seconds[0], seconds[1]

    print("\n| Seconds from a click to the curve | First time | Again |\n| --- | --- | --- |")
    for points in (10, 1_000_000):
        run = json.loads(call(folder, "trimtab", "run", "--json", "--only=long", f"-ppoints={points}"))["run"]
        samples = []
        for _ in range(repeats):
            with curves_of(folder, run, "long") as address:
                samples.append(draw(address, points))
        first, again = map(statistics.median, zip(*samples, strict=True))
        print(f"| {points:,} points | {first:.2f} | {again:.2f} |", flush=True)


def time_following(folder: Path, browser: Browser) -> None:
    run, delays = call(folder, "trimtab", "run", "--detach", "--only=live").strip(), []
    try:
        with curves_of(folder, run, "live") as address, browser.new_context() as context:
            (page := context.new_page()).goto(address)
            page.wait_for_selector("text=It has no curves")
            while not (file := folder / f".trimtab/runs/{run}/outputs/live.jsonl").is_symlink():
                time.sleep(0.1)
            for count in range(1, 21):
                # So that the points come at every moment of the page's polling.
                time.sleep(count * 0.137 % 1)
                with file.open("a") as appending:
                    print('{"loss": 1}', file=appending)
                began = time.perf_counter()
                page.wait_for_selector(f".chart:has-text('{count} point')")
                delays.append(time.perf_counter() - began)
    finally:
        call(folder, "trimtab", "cancel", run)
    print(f"\nA new point shows after {statistics.median(delays):.2f} s, and {max(delays):.2f} s at most.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--page-only", action="store_true", help="leave the comparison with MLflow out")
    repeats = (given := parser.parse_args()).repeats
    if not ((mlflow := shutil.which("mlflow")) and (chromium := shutil.which("chromium"))):
        sys.exit("mlflow and chromium must be on PATH. Install Chromium, and run: make benchmark-metrics")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as top, sync_playwright() as playwright:
        (folder := Path(top, "project")).mkdir()
        (folder / "workflow.yaml").write_text(WORKFLOW)
        (folder / "log.py").write_text(LOG_TRIMTAB)
        if not given.page_only:
            compare_logging(folder, str(Path(mlflow).with_name("python")), repeats)
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM)
        time_drawing(folder, browser, repeats)
        time_following(folder, browser)


if __name__ == "__main__":
    main()
