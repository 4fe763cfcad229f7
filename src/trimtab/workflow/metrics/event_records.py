"""Cuts a TensorBoard event file into its records: a length, a checksum, the content, and another checksum."""

import struct
from collections.abc import Iterator

_HEAD = struct.Struct("<Q4x")
_TAIL = 4


def spans(data: bytes) -> Iterator[tuple[int, int]]:
    """Where each record starts and ends. The last one may end beyond the data."""
    start = 0
    while start + _HEAD.size <= len(data):
        end = start + _HEAD.size + _HEAD.unpack_from(data, start)[0] + _TAIL
        yield start, end
        start = end


def content(record: bytes) -> bytes:
    return record[_HEAD.size : -_TAIL]


def wrap(data: bytes) -> bytes:
    """A record with no checksums."""
    return _HEAD.pack(len(data)) + data + bytes(_TAIL)
