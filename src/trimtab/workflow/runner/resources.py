"""Measures the CPU time and the peak memory of an attempt's processes."""

import contextlib
import resource
import sys
import time

from trimtab.workflow.runner.process_tree import ProcessTree

# A short task is not sampled, and sampling takes at most one part in _SPACING of a long one's time.
_INTERVAL, _SPACING = 1.0, 200
_UNIT = 1 if sys.platform == "darwin" else 1024


class ResourceMeter:
    """The kernel reports only the peak of the largest process, so the sum of several is sampled."""

    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._next_sample = time.monotonic() + _INTERVAL
        self._cpu_seconds = self._sampled_seconds = 0.0
        self._peak = 0

    @property
    def cpu_seconds(self) -> float:
        # A process that is killed together with its parent is reported to nobody.
        return round(max(self._cpu_seconds, self._sampled_seconds), 3)

    @property
    def peak_memory(self) -> int | None:
        return self._peak or None

    def add_child(self, usage: resource.struct_rusage) -> None:
        """For a child of this process."""
        own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.add(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, own)

    def add(self, cpu_seconds: float, peak: int, peak_of_parent: int) -> None:
        """The peaks are as `getrusage` gives them. A child's starts at its parent's, which says nothing."""
        self._cpu_seconds += cpu_seconds
        if peak > peak_of_parent:
            self._peak = max(self._peak, peak * _UNIT)

    def tick(self) -> None:
        if time.monotonic() >= self._next_sample:
            import psutil

            began, memory, seconds = time.thread_time(), 0, 0.0
            for process in self._tree.descendants():
                with contextlib.suppress(psutil.Error, OSError):
                    seconds += sum(process.cpu_times()[:4])
                    if sys.platform == "linux":
                        # A page that several processes share, as a data loader's workers do, counts once.
                        memory += process.memory_full_info().pss
                    else:
                        memory += process.memory_info().rss
            self._peak, self._sampled_seconds = max(self._peak, memory), max(self._sampled_seconds, seconds)
            self._next_sample = time.monotonic() + max(_INTERVAL, _SPACING * (time.thread_time() - began))
