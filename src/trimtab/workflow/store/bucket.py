"""S3, GCS and Azure as a backend, through obstore."""

import configparser
import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from obstore.exceptions import BaseError
from obstore.store import from_url

from trimtab.workflow.store.backend import CHUNK, Item, StoreError

if TYPE_CHECKING:
    from obstore import ObjectMeta

PART = 8 * 2**20
MOST_PARTS = 9_000  # S3 allows 10,000
_CREDENTIALS = (
    *("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SKIP_SIGNATURE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)


class Bucket:
    remote = True

    def __init__(self, scheme: str, bucket: str) -> None:
        self._url = f"{scheme}://{bucket}"
        # The default limit of 30 s covers a whole download, however large. Only silence should end one.
        client: Any = {"timeout": timedelta(days=7), "read_timeout": timedelta(seconds=60)}
        endpoints = [value for name, value in os.environ.items() if "ENDPOINT" in name or "BASE_URL" in name]
        if any(endpoint.startswith("http://") for endpoint in endpoints):
            client["allow_http"] = True
        retry: Any = {"max_retries": 6, "retry_timeout": timedelta(minutes=3)}
        config: Any = _aws_settings(self._url) if scheme == "s3" else {}
        with self._errors(""):
            self._store = from_url(self._url, config=config, client_options=client, retry_config=retry)

    @contextlib.contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            if "NoSuchBucket" in str(error):
                raise StoreError(f"{self._url}: there is no such bucket.") from None
            raise FileNotFoundError(2, "there is no such object", f"{self._url}/{name}") from None
        except (BaseError, OSError, ValueError) as error:
            raise StoreError(f"{self._url}/{name}: {_cause(error)}") from None

    def stat(self, name: str) -> Item | None:
        with contextlib.suppress(FileNotFoundError), self._errors(name):
            return _item(self._store.head(name)) if name else None
        return None

    def list(self, folder: str) -> Iterator[Item]:
        with self._errors(folder):
            for page in self._store.list(folder or None, chunk_size=1000):
                yield from map(_item, page)

    def read(self, name: str) -> Iterator[bytes]:
        with self._errors(name):
            for chunk in self._store.get(name).stream(min_chunk_size=CHUNK):
                yield bytes(chunk)

    def read_part(self, name: str, start: int, end: int) -> bytes:
        with self._errors(name):
            return bytes(self._store.get_range(name, start=start, end=end))

    def write(self, name: str, size: int, chunks: Iterable[bytes]) -> None:
        if size <= PART:
            data = b"".join(chunks)
            with self._errors(name):
                self._store.put(name, data, use_multipart=False)
            return
        interruptions: list[Exception] = []

        def watched() -> Iterator[bytes]:
            try:
                yield from chunks
            except Exception as error:
                interruptions.append(error)
                raise

        try:
            with self._errors(name):
                self._store.put(name, watched(), chunk_size=max(PART, size // MOST_PARTS), max_concurrency=3)
        finally:
            # obstore wraps an error of the source in one of its own.
            if interruptions:
                raise interruptions[0]

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._errors(name):
            self._store.delete(name)


@functools.cache
def connect(scheme: str, bucket: str) -> Bucket:
    return Bucket(scheme, bucket)


def _item(meta: "ObjectMeta") -> Item:
    version = meta["e_tag"] and f"{meta['e_tag']} {meta['size']}"
    return Item(meta["path"], meta["size"], version, meta["last_modified"].timestamp())


def _cause(error: Exception) -> str:
    text = str(error).partition("\n\nDebug source")[0]
    if found := re.search(r"<Code>(.*?)</Code>\s*<Message>(.*?)</Message>", text, re.DOTALL):
        return f"{found[2].rstrip('.')} ({found[1]})."
    if re.search(r"\b40[13] [A-Z]", text):
        return "access was refused. Check the credentials, and what they may do."
    if "error sending request" in text and (found := re.search(r"https?://[^/\s]+", text)):
        return f"cannot reach {found[0]}. Check the endpoint and the network."
    return " ".join(text.split())


def _aws_settings(url: str) -> dict[str, str]:
    """obstore reads the AWS variables but not the AWS files, so a profile's keys are read here."""
    profile, settings = os.environ.get("AWS_PROFILE", "default"), {}
    section = profile if profile == "default" else f"profile {profile}"
    given = _section("AWS_CONFIG_FILE", "config", section)
    given |= _section("AWS_SHARED_CREDENTIALS_FILE", "credentials", profile)
    if "region" in given and os.environ.keys().isdisjoint(("AWS_REGION", "AWS_DEFAULT_REGION")):
        settings["region"] = given["region"]
    if any(map(os.environ.get, _CREDENTIALS)):
        return settings
    keys = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    if keys[0] in given:
        return settings | {key: given[key] for key in keys if key in given}
    if "AWS_PROFILE" in os.environ:
        raise StoreError(
            f'{url}: the AWS profile "{profile}" has no keys. '
            'Run: eval "$(aws configure export-credentials --format env)"'
        )
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise StoreError(f"{url}: there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    return settings


def _section(variable: str, default: str, section: str) -> dict[str, str]:
    path = os.path.expanduser(os.environ.get(variable, f"~/.aws/{default}"))
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        # The parser's own message would quote the line, which may hold a key.
        raise StoreError(f"{path}: cannot read it as an AWS settings file.") from None
    return dict(parser[section]) if parser.has_section(section) else {}
