"""The stored record of what a run started from. A field may be added but not changed."""

import json
import posixpath
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from trimtab.workflow.core.records import Artifact
from trimtab.workflow.store.store import Store, blob_path, blob_paths, manifest_path
from trimtab.workflow.store.tree import Damaged, Tree

T = TypeVar("T")


class GitState(Struct, omit_defaults=True):
    # None before the repository's first commit.
    commit: str | None = None
    branch: str | None = None
    remote: str | None = None
    # Some of the paths in the workflow's folder that differed from the commit.
    changed: list[str] = []


class DataFile(NamedTuple):
    """A file whose content is not stored."""

    size: int
    # Empty for a large file outside the folder, if the cache had no need to hash it.
    digest: str
    mode: int


class RunOrigin(Struct, kw_only=True, omit_defaults=True):
    """Paths are relative to the workflow's folder. Only a data file's may be absolute."""

    file: str
    # The manifests of the stored files. A later one wins.
    files: list[str] = []
    # Where the workflow's folder is in those, if tasks read files above it in its repository.
    folder: str = ""
    # The blob that maps paths to DataFile.
    data: str | None = None
    # The stored files that tasks used. None if that is not known.
    read: list[str] | None = None
    # The files that tasks read and that are left out as secrets, and those stored with a secret hidden.
    withheld: list[str] = []
    masked: list[str] = []
    # What changed during the run, so that tasks may have seen another version than the recorded one.
    edited: list[str] = []
    git: GitState | None = None
    # All params, with secrets hidden.
    params: dict[str, str] = {}
    packages: dict[str, str] = {}
    hardware: dict[str, str] = {}
    # The inherited variables that tasks read. A value that might be a secret is None.
    variables: dict[str, str | None] = {}
    # For each of those, which private key its value was hashed with, and the digest.
    hidden: dict[str, tuple[str, str]] = {}
    # False until the run has ended. Until then, what only a task's reads can show is missing.
    ended: bool = False
    # The records from before each resume, oldest first.
    earlier: list[str] = []


def encode(value: object) -> bytes:
    # The standard library's JSON, unlike msgspec, keeps names that are not UTF-8.
    return json.dumps(value, default=msgspec.to_builtins, separators=(",", ":"), sort_keys=True).encode()


def decode(data: bytes | str, shape: type[T]) -> T:
    try:
        return msgspec.convert(json.loads(data), shape)
    except (ValueError, RecursionError):
        raise Damaged("the record of what it started from cannot be read.") from None


def load(store: Store, digest: str) -> RunOrigin:
    return decode(b"".join(store.read(digest)), RunOrigin)


def stored_files(store: Store, origin: RunOrigin) -> Tree:
    tree: Tree = {}
    for digest in origin.files:
        tree |= store.tree_of(Artifact(digest, 0))
    if origin.folder:
        tree = {posixpath.relpath(f"/{path}", f"/{origin.folder}"): entry for path, entry in tree.items()}
    return {path: entry for path, entry in tree.items() if posixpath.basename(path) not in ("", ".", "..")}


def data_files(store: Store, origin: RunOrigin) -> dict[str, DataFile]:
    return decode(b"".join(store.read(origin.data)), dict[str, DataFile]) if origin.data else {}


def own_paths(digest: str, origin: RunOrigin) -> list[str]:
    """The store's objects that make up one record, apart from the files in its manifests."""
    return [*map(blob_path, filter(None, (digest, origin.data))), *map(manifest_path, origin.files)]


def paths(store: Store, digest: str) -> Iterator[str]:
    """All that gc must keep for a run with this record. Raises Damaged when it reaches a missing part."""
    origin = load(store, digest)
    for name in (digest, *origin.earlier):
        each = origin if name == digest else load(store, name)
        yield from own_paths(name, each)
        yield from blob_paths(stored_files(store, each))
