"""How much cpu and memory this process may use, how much a task asks for, and whether a run uses any."""

import contextlib
import math
import os
import re
import sys
import time
from pathlib import Path

from trimtab.workflow.local.admission import MachineSize

_UNITS = {"": 1, "m": 1e-3} | {unit: 1000**power for power, unit in enumerate("kMGTPE", 1)}
_UNITS |= {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
_WATCHED_SECONDS, _IDLE_CORES = 1.0, 0.25


def amount(quantity: str, scale: int = 1) -> int:
    """A Kubernetes quantity, which the workflow's checks have accepted."""
    unit = re.split(r"[\d.]", quantity)[-1]
    return math.ceil(round(min(float(quantity.removesuffix(unit)) * _UNITS[unit] * scale, 2.0**62), 3))


def usable_cpus() -> set[int]:
    """Under Slurm or `taskset` they are fewer than the machine's."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def measure() -> MachineSize:
    millicores, memory = 1000 * len(usable_cpus()), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # A container may have lower limits. "max" stands for none.
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        millicores = min(millicores, 1000 * quota // period)
    with contextlib.suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return MachineSize(millicores, memory)


class Activity:
    """Watches the processes below other runs."""

    def __init__(self) -> None:
        # By process: when it was last looked at, the CPU seconds below it then, and the verdict.
        self._seen: dict[int, tuple[float, float, bool]] = {}

    def is_idle(self, pid: int, last_start: float) -> bool:
        """Whether its tasks have hardly used the CPU for a while, since the last one started."""
        now, (then, before, verdict) = time.monotonic(), self._seen.get(pid, (0.0, 0.0, False))
        if then > last_start and now - then < _WATCHED_SECONDS:
            return verdict
        if now - last_start < _WATCHED_SECONDS / 2:
            return False
        used, is_ready = _usage_below(pid)
        is_recent = then > last_start and now - then < 3 * _WATCHED_SECONDS
        verdict = is_recent and not is_ready and abs(used - before) < _IDLE_CORES * (now - then)
        self._seen[pid] = (now, used, verdict)
        return verdict


def _usage_below(pid: int) -> tuple[float, bool]:
    """The CPU seconds so far, and whether a process is running or only waits for a core."""
    import psutil

    used, is_ready = 0.0, False
    try:
        processes = psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return 0.0, True
    for process in processes:
        with contextlib.suppress(psutil.Error):
            used += sum(process.cpu_times()[:4])
            is_ready |= process.status() == psutil.STATUS_RUNNING
    return used, is_ready
