"""Reads an input over HTTP. obstore's HTTP store cannot, since it refuses a response with no length."""

import contextlib
import re
import ssl
from collections.abc import Iterator

import requests

from trimtab.workflow.store.backends.backend import CHUNK, Item, StoreError, without_secrets


@contextlib.contextmanager
def _get(url: str) -> Iterator[requests.Response]:
    def failure(cause: object) -> StoreError:
        return StoreError(" ".join(f"cannot fetch {without_secrets(url)}: {cause}.".split()))

    if re.match(r"\w+://[^/?#]*@", url):
        raise failure("a URL cannot hold a user or a password. Fetch it in a task, with a secret")
    headers = {"User-Agent": "trimtab", "Accept-Encoding": "identity"}
    # Use the system's CA certificates, since a company may have added its own.
    authorities = ssl.get_default_verify_paths().cafile or True
    try:
        with requests.get(url, headers=headers, stream=True, timeout=60, verify=authorities) as response:
            if response.status_code >= 300:
                raise failure(f"HTTP Error {response.status_code}: {response.reason}")
            yield response
    except ValueError:
        # The library's message would quote what may be part of a password.
        raise failure("its host or its port is malformed") from None
    except requests.RequestException as error:
        # Only the first cause leaves out the URL's query, which may hold a token.
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        raise failure(cause) from None


def stat(url: str) -> Item:
    # This sends GET, because a presigned URL refuses HEAD. Last-Modified would miss two changes in a second.
    with _get(url) as response:
        tag = response.headers.get("ETag")
        # A weak tag may stay the same while the bytes change.
        return Item(url, response.raw.length_remaining or 0, None if not tag or tag.startswith("W/") else tag)


def read(url: str) -> Iterator[bytes]:
    with _get(url) as response:
        # Some servers label a .gz file as gzip-encoded, and requests would then unpack it.
        response.raw.headers.discard("Content-Encoding")
        yield from response.iter_content(CHUNK)
