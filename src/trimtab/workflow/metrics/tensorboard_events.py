"""Parses the scalars of a TensorBoard event file into curves, a piece at a time."""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from trimtab.workflow.metrics import event_records
from trimtab.workflow.metrics.curve import Curve


class EventsParser:
    """The first record holds the event file's path. The rest are the file's own."""

    def __init__(self) -> None:
        self.curves: defaultdict[str, Curve] = defaultdict(Curve)
        self.path = ""
        self._damaged, self._lacks_library = 0, False
        # TensorFlow 1 says only once which of TensorBoard's plugins a tag is for.
        self._plugins: dict[str, str] = {}

    def notes(self) -> Iterator[str]:
        if self._lacks_library:
            yield 'it wrote TensorBoard event files. To read them: pip install "trimtab[tensorboard]"'
        if self._damaged:
            yield f"skipped {self._damaged:,} damaged of the records in {self.path}"

    def feed(self, data: bytes) -> int:
        """Parses the whole records, and returns their size."""
        try:
            from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
            from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
        except ImportError:
            self._lacks_library = True
            return len(data)
        size = 0
        for start, end in event_records.spans(data):
            if end > len(data):
                break
            content, size = event_records.content(data[start:end]), end
            if not self.path:
                self.path = content.decode(errors="replace")
                continue
            try:
                self._add(Event.FromString(content))
            except (DecodeError, ValueError, TypeError):
                self._damaged += 1
        return size

    @property
    def folder(self) -> str:
        return os.path.dirname(os.path.normpath(f"/{self.path}"))

    def _add(self, event: Any) -> None:
        for value in event.summary.value:
            if value.HasField("simple_value"):
                number = value.simple_value
            elif self._plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name) == "scalars":
                from tensorboard.util.tensor_util import make_ndarray  # type: ignore[import-untyped]

                number = float(make_ndarray(value.tensor).item())
            else:
                continue
            self.curves[value.tag].extend([event.step], array("d", [number]))
