"""What a place that keeps named bytes must do, and which kind of place a URL means."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from trimtab.errors import UserError
from trimtab.workflow.spec.problems import quote

CHUNK = 2**20
# Passes on the chunks of a transfer, given its label and size. It may show progress, or raise to stop it.
Meter = Callable[[str, int, Iterable[bytes]], Iterable[bytes]]


def unmetered(label: str, size: int, chunks: Iterable[bytes]) -> Iterable[bytes]:
    return chunks


class StoreError(UserError):
    pass


class Item(NamedTuple):
    name: str
    size: int
    # Changes whenever the content does. None when that cannot be promised.
    version: str | None
    # When it was written, by the store's clock.
    modified: float = 0.0


class Backend(Protocol):
    remote: bool

    def stat(self, name: str) -> Item | None: ...

    def list(self, folder: str) -> Iterator[Item]: ...

    def read(self, name: str) -> Iterator[bytes]:
        """Raises FileNotFoundError if there is no such item."""

    def read_part(self, name: str, start: int, end: int) -> bytes:
        """The range must not be empty, and must lie within the item."""

    def write(self, name: str, size: int, chunks: Iterable[bytes]) -> None:
        """Writes all of it or nothing."""

    def delete(self, name: str) -> None: ...


def open_url(url: str) -> tuple[Backend, str]:
    """The backend that holds `url`, and the URL's name in it."""
    scheme, found, rest = url.partition("://")
    if scheme == "file" and found:
        from trimtab.workflow.store.disk import Disk

        path = re.sub("^localhost/", "/", rest)
        if not path.startswith("/"):
            raise StoreError(f"{quote(url)} needs an absolute path, as in file:///data/store.")
        return Disk(), os.path.normpath(path if os.path.exists(path) else unquote(path))
    bucket, _, name = rest.partition("/")
    if scheme not in ("s3", "gs", "az") or not bucket:
        raise StoreError(
            f"{quote(url)} must be a URL such as s3://bucket/prefix, gs://, az:// or file:///path."
        )
    from trimtab.workflow.store.bucket import connect

    return connect(scheme, bucket), name.strip("/")
