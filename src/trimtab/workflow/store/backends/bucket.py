"""S3, GCS and Azure as a backend, through obstore."""

import contextlib
import functools
import itertools
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from obstore.exceptions import BaseError
from obstore.store import from_url

from trimtab.workflow.spec.diagnostics import quote
from trimtab.workflow.store.backends import aws
from trimtab.workflow.store.backends.backend import CHUNK, Item, StoreError
from trimtab.workflow.store.backends.errors import Forbidden, Unavailable, explain

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

T = TypeVar("T")

PART = 8 * 2**20
MOST_PARTS = 9_000  # S3 allows 10,000, and a log may grow while it is sent.
LONGEST_NAME = 1024
# Seconds for which a server may say nothing, and for which one that has answered before may be away.
SILENCE, OUTAGE = 60.0, 60.0
PAUSE = 1.0
# Each request must send this many bytes in SILENCE.
_SLOWEST = 2 * 2**20
# Over in a second or two, so a wrong endpoint is soon reported. claims.SWEEP_IS_DEAD counts on the limit.
_BRIEF: Any = {"max_retries": 6, "retry_timeout": timedelta(minutes=2)}
# Only obstore can send a part again, so here it is obstore that waits for about as long as OUTAGE.
_LASTING: Any = {
    "max_retries": 25,
    "retry_timeout": timedelta(minutes=10),
    "backoff": {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=4), "base": 4},
}


class Bucket:
    remote = True

    def __init__(self, scheme: str, bucket: str) -> None:
        self._url, self._is_s3 = f"{scheme}://{bucket}", scheme == "s3"
        try:
            self._settings = aws.settings() if self._is_s3 else aws.Settings({}, None)
        except StoreError as error:
            raise StoreError(f"{self._url}: {error}") from None
        self._patient_until = -math.inf
        self._uploader = functools.cache(self._connect_uploader)
        self._store = self._connect(SILENCE, _BRIEF)

    def _connect(self, silence: float, retry: Any) -> "ObjectStore":
        # The default limit of 30 s covers a whole download, however large. Only silence should end one.
        client: Any = {"timeout": timedelta(days=7), "read_timeout": timedelta(seconds=silence)}
        config: Any = self._settings.config
        endpoints = [value for name, value in os.environ.items() if "ENDPOINT" in name or "BASE_URL" in name]
        client["allow_http"] = any(url.startswith("http://") for url in (*endpoints, *config.values()))
        if self._settings.certificates:
            client["root_certificate"] = self._settings.certificates
        with self._errors(""):
            return from_url(self._url, config=config, client_options=client, retry_config=retry)

    def _connect_uploader(self, part: int) -> "ObjectStore":
        """To obstore, the time that it takes to send a request is silence too."""
        return self._connect(SILENCE * (1 + part / _SLOWEST), _LASTING)

    @contextlib.contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        _check_name(f"{self._url}/", name)
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            raise explain(error, f"{self._url}/{name}") from None
        except BaseException as error:
            # Rust's panic has no class that could be imported.
            if type(error).__name__ != "PanicException":
                raise
            raise StoreError(f"{self._url}: an endpoint, a region or a credential is malformed.") from None

    def _request(self, name: str, send: Callable[[], T]) -> T:
        """All requests share one wait for an outage, so that a run does not sit it out once for each."""
        deadline = time.monotonic() + OUTAGE
        while True:
            try:
                with self._errors(name):
                    answer = send()
            except Unavailable:
                self._patient_until = min(self._patient_until, time.monotonic() + OUTAGE)
                if time.monotonic() >= min(deadline, self._patient_until):
                    raise
                time.sleep(PAUSE)
            except FileNotFoundError:
                self._patient_until = math.inf
                raise
            else:
                self._patient_until = math.inf
                return answer

    def _find(self, name: str, send: Callable[[], T]) -> T:
        try:
            return self._request(name, send)
        except Forbidden:
            # S3 may call a missing object forbidden, if the keys may list only a part of the bucket.
            if self._is_s3 and not self._request(name, lambda: self._is_listed(name)):
                raise FileNotFoundError(2, "there is no such object", f"{self._url}/{name}") from None
            raise

    def _is_listed(self, name: str) -> bool:
        """obstore lists only folders, so this starts just before the name and stops just after it."""
        folder, _, last = name.rpartition("/")
        pages = self._store.list(folder or None, offset=name[:-1] if last[:-1] else None, chunk_size=1)
        names = (page[0]["path"] for page in pages)
        return name in itertools.takewhile(lambda found: found.startswith(name[:-1]), names)

    def stat(self, name: str) -> Item | None:
        with contextlib.suppress(FileNotFoundError):
            return _item(self._find(name, lambda: self._store.head(name))) if name else None
        return None

    def list(self, folder: str) -> Iterator[Item]:
        pages = functools.partial(self._store.list, folder or None, chunk_size=1000)
        return iter(self._request(folder, lambda: [_item(meta) for page in pages() for meta in page]))

    def read(self, name: str) -> Iterator[bytes]:
        found = self._find(name, lambda: self._store.get(name))
        meta, done = found.meta, 0
        stream: Any = found.stream(min_chunk_size=CHUNK)

        def next_chunk() -> bytes:
            """obstore takes up a broken download only in its first minutes."""
            nonlocal stream
            source, stream = stream, None
            if source is None:
                rest: Any = {"range": (done, meta["size"]), "if_match": meta["e_tag"]}
                source = self._store.get(name, options=rest).stream(min_chunk_size=CHUNK)
            chunk, stream = bytes(next(source, b"")), source
            return chunk

        while chunk := self._request(name, next_chunk):
            done += len(chunk)
            yield chunk

    def read_part(self, name: str, start: int, end: int) -> bytes:
        return bytes(self._find(name, lambda: self._store.get_range(name, start=start, end=end)))

    def write(self, name: str, size: int, chunks: Iterable[bytes]) -> None:
        if size <= PART:
            data = b"".join(chunks)
            store = self._store if len(data) <= _SLOWEST else self._uploader(PART)
            self._request(name, lambda: store.put(name, data, use_multipart=False))
            return
        interruptions: list[Exception | KeyboardInterrupt] = []

        def watched() -> Iterator[bytes]:
            try:
                yield from chunks
            except (Exception, KeyboardInterrupt) as error:
                interruptions.append(error)
                raise

        part = part_size(size)
        try:
            with self._errors(name):
                self._uploader(part).put(name, watched(), chunk_size=part, max_concurrency=3)
        except FileNotFoundError:
            raise StoreError(f"{self._url}/{name}: the server dropped the upload. Try again.") from None
        finally:
            # obstore wraps an error of the source in one of its own.
            if interruptions:
                raise interruptions[0]

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._request(name, lambda: self._store.delete(name))


@functools.cache
def connect(scheme: str, bucket: str) -> Bucket:
    return Bucket(scheme, bucket)


def part_size(size: int) -> int:
    return max(PART, size // MOST_PARTS)


def _check_name(bucket: str, name: str) -> None:
    if re.search("[\0-\x1f\x7f\ud800-\udfff]", name):
        problem = "holds a control character, or is not UTF-8"
    elif name and not {"", ".", ".."}.isdisjoint(name.split("/")):
        problem = 'has a part that is empty, "." or ".."'
    elif len(name.encode()) > LONGEST_NAME:
        problem = f"is longer than {LONGEST_NAME:,} bytes"
    else:
        return
    raise StoreError(f"{quote(bucket + name)} cannot be an object's name: it {problem}.")


def _item(meta: "ObjectMeta") -> Item:
    version = meta["e_tag"] and f"{meta['e_tag']} {meta['size']}"
    return Item(meta["path"], meta["size"], version, meta["last_modified"].timestamp())
