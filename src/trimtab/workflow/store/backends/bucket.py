"""S3, GCS and Azure as a backend, through obstore."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from obstore.exceptions import BaseError
from obstore.store import from_url

from trimtab.workflow.spec.diagnostics import quote
from trimtab.workflow.store.backends import aws
from trimtab.workflow.store.backends.backend import CHUNK, Item, RequestTimeout, StoreError, retry_on
from trimtab.workflow.store.backends.errors import BrokenTransfer, Forbidden, Unavailable, explain

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

T = TypeVar("T")

PART = 8 * 2**20
MOST_PARTS = 9_000  # S3 allows 10,000, and a log may grow while it is sent.
LONGEST_NAME = 1024
# The read timeout: for how many seconds a server may send nothing.
SILENCE = 60.0
# An upload must send this many bytes in SILENCE.
_SLOWEST = 2 * 2**20
# With these waits, FEW_RETRIES take a second or two and MANY_RETRIES about a minute.
FEW_RETRIES, MANY_RETRIES = 3, 25
BACKOFF: Any = {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=4), "base": 4}


class Bucket:
    remote = True

    def __init__(self, scheme: str, bucket: str) -> None:
        self._url, self._is_s3 = f"{scheme}://{bucket}", scheme == "s3"
        try:
            self._settings = aws.settings() if self._is_s3 else aws.AwsSettings({}, None)
        except StoreError as error:
            raise StoreError(f"{self._url}: {error}") from None
        self._client = functools.cache(self._connect)
        # Until the server has answered, a failure more likely means a wrong endpoint than an outage.
        self._retries = FEW_RETRIES

    def _connect(self, retries: int, minutes: int = 2, part: int = 0) -> "ObjectStore":
        """obstore retries a request for at most `minutes`. claims.SWEEP_IS_DEAD assumes the default."""
        # obstore's read timeout also runs while a part is being sent.
        silence = timedelta(seconds=SILENCE * (1 + part / _SLOWEST))
        # The default timeout of 30 s covers a whole download, however large. Only silence should end one.
        # Every default endpoint is HTTPS, so plain HTTP is used only where the user's endpoint asks for it.
        options: Any = {"timeout": timedelta(days=7), "read_timeout": silence, "allow_http": True}
        if self._settings.certificates:
            options["root_certificate"] = self._settings.certificates
        retry: Any = {"max_retries": retries, "retry_timeout": timedelta(minutes=minutes), "backoff": BACKOFF}
        config: Any = self._settings.config
        return from_url(self._url, config=config, client_options=options, retry_config=retry)

    @contextlib.contextmanager
    def _request(self, name: str) -> Iterator["ObjectStore"]:
        """Gives the client for a request about `name`, and explains its errors."""
        _check_name(f"{self._url}/", name)
        try:
            yield self._client(self._retries)
        except (BaseError, OSError, ValueError) as error:
            explained = explain(error, f"{self._url}/{name}")
            # If an outage has used up one request's retries, later requests fail quickly.
            self._retries = FEW_RETRIES if isinstance(explained, Unavailable) else MANY_RETRIES
            raise explained from None
        except BaseException as error:
            # Rust's panic has no class that could be imported.
            if type(error).__name__ != "PanicException":
                raise
            raise StoreError(f"{self._url}: an endpoint, a region or a credential is malformed.") from None
        self._retries = MANY_RETRIES

    def _find(self, name: str, send: "Callable[[ObjectStore], T]") -> T:
        try:
            with self._request(name) as client:
                return send(client)
        except Forbidden:
            # S3 may call a missing object forbidden, if the keys may list only a part of the bucket.
            if self._is_s3 and not self._is_listed(name):
                raise FileNotFoundError(2, "there is no such object", f"{self._url}/{name}") from None
            raise

    def _is_listed(self, name: str) -> bool:
        """obstore lists only folders, so this starts just before the name and stops just after it."""
        folder, _, last = name.rpartition("/")
        with self._request(name) as client:
            pages = client.list(folder or None, offset=name[:-1] if last[:-1] else None, chunk_size=1)
            names = (page[0]["path"] for page in pages)
            return name in itertools.takewhile(lambda found: found.startswith(name[:-1]), names)

    def stat(self, name: str) -> Item | None:
        with contextlib.suppress(FileNotFoundError):
            return _item(self._find(name, lambda client: client.head(name))) if name else None
        return None

    def list(self, folder: str) -> Iterator[Item]:
        # obstore resumes a download that breaks off, but not a listing.
        return iter(retry_on(BrokenTransfer, lambda: self._list(folder)))

    def _list(self, folder: str) -> Iterable[Item]:
        with self._request(folder) as client:
            return [_item(meta) for page in client.list(folder or None, chunk_size=1000) for meta in page]

    def read(self, name: str) -> Iterator[bytes]:
        found = self._find(name, lambda client: client.get(name))
        with self._request(name):
            if found.meta["size"] > PART:
                # obstore resumes a broken download only within its time limit, so a large one gets a week.
                found = self._client(MANY_RETRIES, minutes=7 * 24 * 60).get(name)
            yield from map(bytes, found.stream(min_chunk_size=CHUNK))

    def read_part(self, name: str, start: int, end: int) -> bytes:
        return bytes(self._find(name, lambda client: client.get_range(name, start=start, end=end)))

    def write(self, name: str, size: int, chunks: Iterable[bytes]) -> None:
        if size <= PART:
            retry_on(RequestTimeout, functools.partial(self._put, name, b"".join(chunks)))
        else:
            # The chunks can be read only once, so the caller must retry this.
            self._put_in_parts(name, size, chunks)

    def _put(self, name: str, data: bytes) -> None:
        with self._request(name) as client:
            uploader = client if len(data) <= _SLOWEST else self._client(MANY_RETRIES, 10, PART)
            uploader.put(name, data, use_multipart=False)

    def _put_in_parts(self, name: str, size: int, chunks: Iterable[bytes]) -> None:
        interruptions: list[Exception | KeyboardInterrupt] = []

        def watched() -> Iterator[bytes]:
            try:
                yield from chunks
            except (Exception, KeyboardInterrupt) as error:
                interruptions.append(error)
                raise

        part = part_size(size)
        try:
            with self._request(name):
                self._client(MANY_RETRIES, 10, part).put(name, watched(), chunk_size=part, max_concurrency=3)
        except FileNotFoundError:
            raise StoreError(f"{self._url}/{name}: the server dropped the upload. Try again.") from None
        finally:
            # obstore wraps an error of the source in one of its own.
            if interruptions:
                raise interruptions[0]

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._request(name) as client:
            client.delete(name)


connect = functools.cache(Bucket)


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
