"""Times what observing adds to a task, beside the same command without trimtab, and the time of a hit.

`make benchmark-observing` runs this.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

TRAIN = """
import sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
optimizer = torch.optim.Adam(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(8192, 256), torch.randint(10, (8192,)))
for epoch in range(int(sys.argv[1])):
    for images, labels in torch.utils.data.DataLoader(data, batch_size=64, shuffle=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    torch.save(model.state_dict(), "model.pt")
"""
READ = """
import os
for folder, _, names in os.walk("data"):
    for name in names:
        with open(f"{folder}/{name}", "rb") as file:
            file.read()
"""
FILES = 100_000


def seconds(folder: Path, *command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def write_workflow(folder: Path, script: str) -> None:
    (folder / "workflow.yaml").write_text(json.dumps({"tasks": {"t": {"run": script, "cache": True}}}))


def state_of(folder: Path) -> str:
    status = subprocess.check_output(["trimtab", "status", "--json"], cwd=folder)
    return json.loads(status)["tasks"]["t"]["state"]


def compare(folder: Path, script: str, repeats: int, *, cold: bool = False) -> dict[str, float]:
    """Medians of whole processes, which take turns. With `cold`, no digest is remembered."""
    (idle := folder / "idle").mkdir(exist_ok=True)
    write_workflow(folder, script)
    write_workflow(idle, "true")
    times: dict[str, list[float]] = {"bare": [], "observed": [], "idle": [], "hit": []}
    seconds(folder, "trimtab", "run")
    for _ in range(repeats):
        if cold:
            shutil.rmtree(folder / ".trimtab")
        times["bare"].append(seconds(folder, "bash", "-c", script))
        times["observed"].append(seconds(folder, "trimtab", "run", "--no-cache"))
        times["hit"].append(seconds(folder, "trimtab", "run"))
        if state_of(folder) != "cached":
            raise SystemExit(f"{script} was not cached.")
        # trimtab's own start, which a run pays once and whatever its tasks are.
        seconds(idle, "trimtab", "run")
        times["idle"].append(seconds(idle, "trimtab", "run"))
    return {name: statistics.median(found) for name, found in times.items()}


def show(title: str, times: dict[str, float]) -> None:
    added = times["observed"] - times["idle"] - times["bare"]
    each = f"{added / FILES * 1e6:.0f} µs a file" if "files" in title else f"{added / times['bare']:.1%}"
    cells = "".join(f"{times[name]:9.3f} s" for name in ("bare", "observed", "idle", "hit"))
    print(f"{title:<26}{cells}   {each}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["imports", "files", "training"])
    given = parser.parse_args()
    print(f"{'':<26}{'bare':>11}{'observed':>11}{'empty run':>11}{'hit':>11}   added, less the empty run")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if given.only in (None, "imports"):
            for modules in ("sklearn, pandas", "torch"):
                show(f"import {modules}", compare(folder, f"python -c 'import {modules}'", 5 * given.repeats))
        if given.only in (None, "files"):
            for number in range(FILES):
                os.makedirs(below := folder / f"data/{number // 1000}", exist_ok=True)
                (below / f"{number}.bin").write_bytes(os.urandom(1024))
            (folder / "read.py").write_text(READ)
            show(f"{FILES:,} new files", compare(folder, "python read.py", given.repeats, cold=True))
            show(f"{FILES:,} known files", compare(folder, "python read.py", given.repeats))
        if given.only in (None, "training"):
            (folder / "train.py").write_text(TRAIN)
            # The first start reads torch from the disk, which would spoil the estimate.
            seconds(folder, "python", "train.py", "1")
            short, long = (seconds(folder, "python", "train.py", str(epochs)) for epochs in (1, 21))
            epochs = round((60 - short) / (long - short) * 20)
            show("a minute of training", compare(folder, f"python train.py {epochs}", given.repeats))


if __name__ == "__main__":
    main()
