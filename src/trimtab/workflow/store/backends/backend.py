"""The interface of a storage backend, and the choice of backend for a URL."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from trimtab.errors import UserError
from trimtab.workflow.spec.diagnostics import quote

CHUNK = 2**20
# On Azure, the account's host may follow the container.
_BUCKET = re.compile(r"(s3|gs)://\w[\w.-]*|az://\w[\w.-]*(@[\w.-]+)?", re.ASCII)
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


def without_secrets(url: str) -> str:
    """The URL without its query and password, for messages. A password may contain a slash."""
    return re.sub(r"(?<=://)([^/]*:.*|[^/]*)@", "...@", re.split("[?#]", url)[0], count=1, flags=re.DOTALL)


def open_url(url: str) -> tuple[Backend, str]:
    """The backend that holds `url`, and the URL's name in it."""
    scheme, found, rest = url.partition("://")
    if scheme == "file" and found:
        from trimtab.workflow.store.backends.disk import Disk

        path = re.sub("^localhost/", "/", rest)
        if not path.startswith("/"):
            raise StoreError(f"{quote(url)} needs an absolute path, as in file:///data/store.")
        path = path if os.path.exists(path) else unquote(path, errors="surrogateescape")
        if "\0" in path:
            raise StoreError(f"{quote(url)} holds a NUL, which no path can.")
        return Disk(), os.path.normpath(path)
    bucket, _, name = rest.partition("/")
    if not _BUCKET.fullmatch(f"{scheme}://{bucket}"):
        raise StoreError(
            f"{quote(without_secrets(url))} must be a URL such as s3://bucket/prefix, gs://, az:// or file:///path."
        )
    from trimtab.workflow.store.backends.bucket import connect

    return connect(scheme, bucket), name.strip("/")
