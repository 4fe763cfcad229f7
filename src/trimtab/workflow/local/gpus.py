"""Lends this machine's visible GPUs to tasks, so that no two share one."""

import os
import subprocess
from collections.abc import Callable, Iterable

from trimtab.errors import UserError
from trimtab.workflow.spec.model import Task

VARIABLE = "CUDA_VISIBLE_DEVICES"


class Gpus:
    def __init__(self, tasks: Iterable[Task], warn: Callable[[str], None]) -> None:
        largest = max(tasks, key=lambda task: task.gpus)
        self._free = _visible() if largest.gpus else []
        self._most = largest.gpus
        # If no GPU is visible, the machine may still have one, as a Mac does. Tasks then take turns.
        self._unseen = not self._free
        self._lent = False
        if self._unseen and largest.gpus:
            warn("warning: no GPU is visible, so the tasks that ask for one run one at a time.")
        elif largest.gpus > len(self._free):
            raise UserError(
                f'task "{largest.name}" asks for {largest.gpus} GPUs, and only {len(self._free)} '
                f'can be seen. Lower "gpu", or check {VARIABLE}.'
            )

    @property
    def available(self) -> int:
        return (0 if self._lent else self._most) if self._unseen else len(self._free)

    def lend(self, count: int) -> dict[str, str]:
        if not count or self._unseen:
            self._lent |= bool(count)
            return {}
        lent, self._free = self._free[:count], self._free[count:]
        return {VARIABLE: ",".join(lent)}

    def take_back(self, count: int, granted: dict[str, str]) -> None:
        if count:
            self._lent = False
            self._free += granted[VARIABLE].split(",") if granted else []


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
