"""Reads an input over HTTP."""

import contextlib
import http.client
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator

from trimtab.workflow.store.backend import CHUNK, Item, StoreError


@contextlib.contextmanager
def _errors(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
        # A query often holds a token.
        raise StoreError(f"cannot fetch {url.partition('?')[0]}: {cause}.") from None


def _open(url: str) -> http.client.HTTPResponse:
    address = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
    request = urllib.request.Request(address, headers={"User-Agent": "trimtab"})
    response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=60)
    return response


def stat(url: str) -> Item:
    # Not HEAD, which a presigned URL refuses. Not Last-Modified, which misses two changes in one second.
    with _errors(url), _open(url) as response:
        return Item(url, response.length or 0, response.headers["ETag"])


def read(url: str) -> Iterator[bytes]:
    with _errors(url), _open(url) as response:
        while chunk := response.read(CHUNK):
            yield chunk
        if response.length:
            raise ValueError(f"the server stopped {response.length:,} bytes short")
