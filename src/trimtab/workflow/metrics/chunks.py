"""Names and writes the files, beside a run's logs, that hold what its tasks logged.

A launch is one start of a task's scripts. Each file that it logs to is copied to a series of numbered chunks.
Only the last chunk of a series grows, so keeping a store up to date costs the same however long a task runs.
"""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from trimtab.workflow.store.backends.backend import Item

# Below the folder of a run's logs.
FOLDER = "metrics"
# The kinds of series: the lines of $TRIMTAB_METRICS, and a TensorBoard event file, which also has a number.
LINES, EVENTS = "lines", "events"
# With the outcome's stamp, this names an empty file that marks the launch which succeeded.
SUCCESS = "made-"
_FULL = 2**18
_NAME = re.compile(r"([^/]+)\.(\d{1,18})\.(fresh|resumed)\.([\w-]+)\.(\d{1,9})\.metrics$")


class LaunchName(NamedTuple):
    stem: str
    # In milliseconds. An attempt's number would not do, since a resume on a cluster may use it again.
    began: int
    from_checkpoint: bool

    def chunk(self, series: str, number: int) -> str:
        start = "resumed" if self.from_checkpoint else "fresh"
        return f"{self.stem}.{self.began}.{start}.{series}.{number}.metrics"


# A launch's chunks in order, by series.
Chunks = dict[str, list[Item]]


def index(items: Iterable[Item]) -> dict[LaunchName, Chunks]:
    """The launches, oldest first. A series ends before a chunk that has not been uploaded yet."""
    matches = ((found, item) for item in items if (found := _NAME.search(item.name)))
    launches: dict[LaunchName, Chunks] = {}
    for found, item in sorted(matches, key=lambda pair: (int(pair[0][2]), int(pair[0][5]))):
        launch = LaunchName(found[1], int(found[2]), found[3] == "resumed")
        series = launches.setdefault(launch, {}).setdefault(found[4], [])
        if int(found[5]) == len(series):
            series.append(item)
    return launches


class ChunkWriter:
    def __init__(self, folder: str, launch: LaunchName, series: str, written: Callable[[str], None]) -> None:
        """`written` gets the path of each chunk that has changed."""
        self._folder, self._launch, self._series, self._written = folder, launch, series, written
        self._number = 0

    def append(self, data: bytes) -> None:
        os.makedirs(self._folder, exist_ok=True)
        with open(f"{self._folder}/{self._launch.chunk(self._series, self._number)}", "ab") as file:
            file.write(data)
            self._number += file.tell() >= _FULL
        self._written(file.name)
