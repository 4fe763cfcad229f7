"""Keeps one task instance's curves up to date with its chunks. It reads each byte once."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from trimtab.workflow.metrics import chunks
from trimtab.workflow.metrics.chunks import Chunks, LaunchName
from trimtab.workflow.metrics.curve import Curves, continued
from trimtab.workflow.metrics.json_lines import LinesParser
from trimtab.workflow.metrics.tensorboard_events import EventsParser
from trimtab.workflow.store.backends.backend import Backend, Item
from trimtab.workflow.store.store import in_parallel

# How many chunks are fetched at once from a bucket.
_AT_ONCE = 16


class Logged(NamedTuple):
    """Nothing in it changes once it has been returned."""

    # Each is sorted by step.
    curves: Curves
    # What could not be read.
    notes: list[str]


class _SeriesReader:
    def __init__(self, series: str) -> None:
        self.parser = LinesParser() if series == chunks.LINES else EventsParser()
        self._sizes: list[int] = []
        self._rest = b""

    def can_go_on(self, items: Sequence[Item]) -> bool:
        """False if an earlier chunk has grown, since chunks may reach a store in any order."""
        known, sizes = self._sizes, [item.size for item in items[: len(self._sizes)]]
        return len(sizes) == len(known) and sizes[:-1] == known[:-1] and sizes[-1:] >= known[-1:]

    def read(self, backend: Backend, items: Sequence[Item]) -> None:
        def fetch(number: int) -> bytes:
            start, item = sum(self._sizes[number : number + 1]), items[number]
            return backend.read_part(item.name, start, item.size) if start < item.size else b""

        for first in range(max(0, len(self._sizes) - 1), len(items), _AT_ONCE):
            numbers = range(len(items))[first : first + _AT_ONCE]
            pieces = in_parallel(fetch, numbers) if backend.remote and numbers[1:] else map(fetch, numbers)
            for number, piece in zip(numbers, pieces, strict=True):
                data = self._rest + piece
                self._rest = data[self.parser.feed(data) :]
                self._sizes[number:] = [items[number].size]

    def sorted_curves(self) -> Curves:
        return {name: curve.sorted_copy() for name, curve in self.parser.curves.items()}


class InstanceReader:
    def __init__(self) -> None:
        self._series: dict[tuple[LaunchName, str], _SeriesReader] = {}
        self._sizes: object = None
        self._logged = Logged({}, [])

    def read(self, backend: Backend, launches: Mapping[LaunchName, Chunks]) -> Logged:
        """`launches` are the instance's, oldest first."""
        wanted = {
            (launch, series): items
            for launch, by_series in launches.items()
            for series, items in by_series.items()
            if series.startswith((chunks.LINES, chunks.EVENTS))
        }
        sizes = {key: [item.size for item in items] for key, items in wanted.items()}
        if sizes == self._sizes:
            return self._logged
        # If Ctrl-C ends the loop, the half-read series are dropped.
        known, self._series, readers = self._series, {}, {}
        for key, items in wanted.items():
            reader = known.get(key)
            readers[key] = reader if reader and reader.can_go_on(items) else _SeriesReader(key[1])
            with contextlib.suppress(FileNotFoundError):  # gc is removing the run.
                readers[key].read(backend, items)
        curves: Curves = {}
        for launch in launches:
            own = [reader for key, reader in readers.items() if key[0] == launch]
            curves = continued(curves, _of_launch(own), launch.from_checkpoint)
        notes = dict.fromkeys(note for reader in readers.values() for note in reader.parser.notes())
        self._series, self._sizes, self._logged = readers, sizes, Logged(curves, list(notes))
        return self._logged


def _of_launch(readers: Sequence[_SeriesReader]) -> Curves:
    curves: Curves = {}
    for reader in readers:
        curves |= reader.sorted_curves() if isinstance(reader.parser, LinesParser) else {}
    for prefix, in_folder in _by_folder(readers):
        for tag, curve in in_folder.items():
            name = prefix + tag
            curves[f"tensorboard/{name}" if name in curves else name] = curve
    return curves


def _by_folder(readers: Sequence[_SeriesReader]) -> Iterator[tuple[str, Curves]]:
    """Keras writes the same tags to train/ and validation/, so several folders each give a prefix."""
    folders: dict[str, list[Curves]] = {}
    # An event file's name starts with the time at which it was made.
    files = {r.parser.path: (r.parser.folder, r) for r in readers if isinstance(r.parser, EventsParser)}
    for _, (folder, reader) in sorted(files.items()):
        if reader.parser.curves:
            folders.setdefault(folder, []).append(reader.sorted_curves())
    top = os.path.commonpath(list(folders) or ["/"])
    for folder, in_order in folders.items():
        prefix = f"{folder.removeprefix(top)}/".lstrip("/")
        yield prefix, functools.reduce(lambda earlier, later: continued(earlier, later, True), in_order)
