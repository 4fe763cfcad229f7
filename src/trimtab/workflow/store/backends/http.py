"""Reads an input over HTTP.

obstore's HTTP store cannot do this: it refuses a response with no Content-Length, such as a chunked one.
"""

import contextlib
import http.client
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator

from trimtab.workflow.store.backends.backend import CHUNK, Item, StoreError, without_secrets


@contextlib.contextmanager
def _errors(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
        raise StoreError(" ".join(f"cannot fetch {without_secrets(url)}: {cause}.".split())) from None


def _open(url: str) -> http.client.HTTPResponse:
    address = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
    if re.match(r"\w+://[^/?#]*@", address):
        raise ValueError("a URL cannot hold a user or a password. Fetch it in a task, with a secret")
    try:
        urllib.parse.urlsplit(address).port  # noqa: B018
    except ValueError:
        # The library's message would quote what may be part of a password.
        raise ValueError("its host or its port is malformed") from None
    request = urllib.request.Request(address, headers={"User-Agent": "trimtab"})
    response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=60)
    return response


def stat(url: str) -> Item:
    # This sends GET, because a presigned URL refuses HEAD. Last-Modified would miss two changes in a second.
    with _errors(url), _open(url) as response:
        tag = response.headers["ETag"]
        # A weak tag may stay the same while the bytes change.
        return Item(url, response.length or 0, None if not tag or tag.startswith("W/") else tag)


def read(url: str) -> Iterator[bytes]:
    with _errors(url), _open(url) as response:
        while chunk := response.read(CHUNK):
            yield chunk
        if response.length:
            raise ValueError(f"the server stopped {response.length:,} bytes short")
