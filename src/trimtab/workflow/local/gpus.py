"""Finds this machine's visible GPUs, and counts those that a run's own tasks leave free."""

import os
import subprocess
from collections.abc import Callable, Iterable

from trimtab.errors import UserError
from trimtab.workflow.spec.model import Task

VARIABLE = "CUDA_VISIBLE_DEVICES"
# If no GPU is visible, the machine may still have one, as a Mac does. Tasks then take turns on this.
_UNSEEN = ("",)


class Gpus:
    def __init__(self, tasks: Iterable[Task], warn: Callable[[str], None]) -> None:
        largest = max(tasks, key=lambda task: task.gpus)
        self.visible = (tuple(dict.fromkeys(_visible())) if largest.gpus else ()) or _UNSEEN
        self.available = largest.gpus if self.visible == _UNSEEN else len(self.visible)
        self._all = self.available
        if self.visible == _UNSEEN and largest.gpus:
            warn("warning: no GPU is visible, so the tasks that ask for one run one at a time.")
        elif largest.gpus > self.available:
            raise UserError(
                f'task "{largest.name}" asks for {largest.gpus} GPUs, and only {self.available} '
                f'can be seen. Lower "gpu", or check {VARIABLE}.'
            )

    def lend(self, count: int) -> int:
        """Returns what to give to `take_back`. The pool chooses the devices."""
        lent = self._all if count and self.visible == _UNSEEN else count
        self.available -= lent
        return lent

    def take_back(self, lent: int) -> None:
        self.available += lent


def variables(devices: tuple[str, ...]) -> dict[str, str]:
    return {VARIABLE: ",".join(devices)} if any(devices) else {}


def _visible() -> list[str]:
    if VARIABLE in os.environ:
        return [
            device for device in os.environ[VARIABLE].replace(" ", "").split(",") if device not in ("", "-1")
        ]
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
