"""The store's layout: blobs and manifests by digest, cache entries by key, and logs by run."""

import collections
import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from typing import TypeVar

import msgspec

from trimtab.workflow.core.records import Artifact, Record, Results, TaskOutcome
from trimtab.workflow.store import formats, tree
from trimtab.workflow.store.backends.backend import (
    Backend,
    Item,
    Meter,
    StoreError,
    TransientError,
    retry_on,
    unmetered,
)
from trimtab.workflow.store.backends.by_url import open_url
from trimtab.workflow.store.backends.disk import read_chunks
from trimtab.workflow.store.gc.claims import Claims
from trimtab.workflow.store.tree import Damaged, Tree, TreeEntry

FORMAT = 1
# Namespaces' stores lie beside these two folders, and no namespace's name has a dot.
SUMMARIES, HISTORIES = "runs.list", "runs.history"
# What each lock was built to, for each platform.
ENVIRONMENTS = "python.environments"
RUN_NAME = "[a-z0-9][a-z0-9-]{0,62}"
_HASHED_INLINE, _CHUNKS_AHEAD = 2**23, 3
T = TypeVar("T")
R = TypeVar("R")


class CacheEntry(msgspec.Struct):
    run: str
    outputs: dict[str, Artifact]
    results: Results
    # What the execution used, as JSON, and the digest of its image.
    reads: str = ""
    image: str | None = None


class Store:
    def __init__(self, backend: Backend, top: str, label: str) -> None:
        self.backend, self.top, self.label = backend, top, label
        self._manifest = functools.lru_cache(maxsize=16)(self._read_manifest)
        self._claims: Claims | None = None
        self._read_only: StoreError | None = None

    @classmethod
    def at(cls, url: str) -> "Store":
        return cls(*open_url(url), url.rstrip("/"))

    def check(self, *, create: bool) -> None:
        """Fails now, before anything has run, if the store cannot be used."""
        try:
            formats.check(self.backend, self.top, self.label, FORMAT, create=create)
        except OSError as error:
            raise StoreError(f"cannot use the store {self.label}: {error.strerror}.") from None

    def claim_for(self, origin: str, run: str, notify: Callable[[str], None]) -> Claims:
        """From now on, gc keeps each object that is saved or reused here for as long as it keeps the run."""
        self._claims = Claims(self.backend, self.top, origin, run, notify)
        return self._claims

    @contextlib.contextmanager
    def running(
        self, origin: str, run: str, notify: Callable[[str], None], workflow: str | None = None
    ) -> Iterator[None]:
        """Calls `claim_for`, and marks the run as running. Read-only credentials only cause a warning."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.claim_for(origin, run, notify).running(workflow))
            except (StoreError, OSError) as error:
                cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
                self._read_only = StoreError(f"cannot write to the store {self.label}: {cause}.")
                notify(f"warning: {self._read_only}")
            yield

    def run_ended(self, succeeded: bool | None) -> None:
        if self._claims and not self._read_only:
            self._claims.ended(succeeded)

    def claim(self, paths: Iterable[str], meter: Meter = unmetered) -> None:
        """Call this before a write. A folder's own store needs no claims, since its lock keeps gc out."""
        if self._read_only and any(paths):
            raise self._read_only
        if self._claims:
            self._claims.add(paths, meter)

    def reuse(self, paths: Iterable[str], meter: Meter = unmetered) -> bool:
        """Claims existing objects. If this returns True, check that gc has not just deleted them."""
        if self._claims and not self._read_only:
            self._claims.add(paths, meter)
            return True
        return False

    def blob_name(self, digest: str) -> str:
        return tree.join(self.top, blob_path(digest))

    def manifest_name(self, digest: str) -> str:
        return tree.join(self.top, manifest_path(digest))

    def entry_name(self, key: str) -> str:
        return tree.join(self.top, entry_path(key))

    def log_name(self, run: str, file: str) -> str:
        return tree.join(self.top, f"logs/{run}/{file}")

    def logs_of(self, run: str) -> dict[str, dict[int, str]]:
        return index_logs(self.backend.list(self.log_name(run, "").rstrip("/")))

    def holds(self, digest: str, size: int) -> bool:
        item = self.backend.stat(self.blob_name(digest))
        return item is not None and item.size == size

    def has(self, artifact: Artifact) -> bool:
        if artifact.mode is None:
            return self.backend.stat(self.manifest_name(artifact.digest)) is not None
        return self.holds(artifact.digest, artifact.size)

    def read(self, digest: str) -> Iterator[bytes]:
        """The blob's chunks. If they are not what `digest` says, this raises after the last one."""
        return self._read(self.blob_name(digest), digest)

    def _read(self, name: str, digest: str) -> Iterator[bytes]:
        try:
            if not (yield from _hashing(self.backend.read(name), digest)):
                # Delete the damaged copy, or it would count as stored and never be written again.
                self.backend.delete(name)
                raise Damaged(f"{self.label} held a damaged copy.")
        except FileNotFoundError:
            raise Damaged(f"{self.label} no longer holds it.") from None

    def save(self, folder: str, top: str, entries: Tree, meter: Meter) -> Artifact:
        """Writes the manifest last, so if a manifest exists, its files do too."""
        self.claim(paths_to_save([entries]), meter)
        self.save_files(folder, top, entries, meter)
        artifact, manifest = tree.describe(entries)
        if manifest:
            self.backend.write(self.manifest_name(artifact.digest), len(manifest), [manifest])
        return artifact

    def save_bytes(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self.claim([blob_path(digest)])
        self.backend.write(self.blob_name(digest), len(data), [data])
        return digest

    def save_files(self, folder: str, top: str, entries: Tree, meter: Meter) -> None:
        def save_file(path: str, entry: TreeEntry) -> None:
            def chunks() -> Iterator[bytes]:
                if not (yield from _hashing(read_chunks(os.path.join(folder, path)), entry.content)):
                    raise StoreError(f"{path} changed while it was being stored.")

            if not self.holds(entry.content, entry.size):
                metered = meter(path, entry.size, chunks())
                self.backend.write(self.blob_name(entry.content), entry.size, metered)

        self.claim(blob_paths(entries), meter)
        files = [(tree.join(top, path), entry) for path, entry in entries.items() if entry.kind == "file"]
        each_file(save_file, files, self.backend.remote)

    def tree_of(self, artifact: Artifact) -> Tree:
        if artifact.mode is None:
            return self._manifest(artifact.digest)
        return {"": TreeEntry("file", artifact.mode & 0o777, artifact.size, artifact.digest)}

    def _read_manifest(self, digest: str) -> Tree:
        return tree.parse(b"".join(self._read(self.manifest_name(digest), digest)))

    def look_up(self, key: str) -> CacheEntry | None:
        return self.get(self.entry_name(key), CacheEntry)

    def entries_under(self, declared: str) -> list[str]:
        """The keys of the entries that share a declared key, newest first."""
        items = self.backend.list(tree.join(self.top, f"cache/{declared}"))
        names = (os.path.basename(item.name) for item in sorted(items, key=lambda item: -item.modified))
        return [f"{declared}/{name[:-5]}" for name in names if re.fullmatch(r"[0-9a-f]+\.json", name)]

    def remember(self, key: str, entry: CacheEntry) -> None:
        self.claim([entry_path(key)])
        self.put(self.entry_name(key), entry)

    def get(self, name: str, shape: type[T]) -> T | None:
        try:
            return msgspec.json.decode(b"".join(self.backend.read(name)).decode(), type=shape)
        except (FileNotFoundError, *formats.UNREADABLE):
            return None

    def put(self, name: str, value: object) -> None:
        data = msgspec.json.encode(value)
        self.backend.write(name, len(data), [data])

    def all_whole(self, records: list[Record]) -> list[Record]:
        """The records, with the results and outputs that were too large for the journal filled in."""
        return in_parallel(self._whole, records) if any(record.spilled for record in records) else records

    def _whole(self, record: Record) -> Record:
        if not record.spilled:
            return record
        outcome = msgspec.json.decode(b"".join(self.read(record.spilled)), type=TaskOutcome)
        return msgspec.structs.replace(record, results=outcome.results, outputs=outcome.outputs, spilled=None)


# A path is a name relative to the store's top, as claims hold it.
def blob_path(digest: str) -> str:
    return f"blobs/{_spread(digest)}"


def manifest_path(digest: str) -> str:
    return f"manifests/{_spread(digest)}"


def _spread(digest: str) -> str:
    if not tree.DIGEST.fullmatch(digest):
        raise Damaged("the store names a file by something that is not a digest.")
    return f"{digest[:2]}/{digest}"


def entry_path(key: str) -> str:
    return f"cache/{key}.json"


def logs_path(run: str) -> str:
    return f"logs/{run}"


def summary_path(run: str) -> str:
    """Apart from the rest of the run's history, so that a listing has one item for each run."""
    return f"{SUMMARIES}/{run}.json"


def history_path(run: str) -> str:
    return f"{HISTORIES}/{run}"


def blob_paths(entries: Tree) -> Iterator[str]:
    return (blob_path(entry.content) for entry in entries.values() if entry.kind == "file")


def paths_to_save(trees: Iterable[Tree]) -> Iterator[str]:
    """Lists each file too, since gc cannot read a manifest that has not been written yet."""
    for entries in trees:
        yield from blob_paths(entries)
        if entries[""].kind != "file":
            yield manifest_path(tree.describe(entries)[0].digest)


def paths_to_reuse(outcome: TaskOutcome) -> Iterator[str]:
    for artifact in outcome.outputs.values():
        yield (manifest_path if artifact.mode is None else blob_path)(artifact.digest)
    if outcome.key:
        yield entry_path(outcome.key)
    if outcome.reads and tree.DIGEST.fullmatch(outcome.reads):
        yield blob_path(outcome.reads)
    if outcome.cached_from:
        yield logs_path(outcome.cached_from)


def file_stem(instance: str) -> str:
    """The stem of an instance's file names. It is readable, unique and valid on any disk."""
    readable = re.sub(r"[^\w=.-]+", "_", instance, flags=re.ASCII)[:80]
    return f"{readable}.{hashlib.sha256(instance.encode()).hexdigest()[:8]}"


def index_logs(items: Iterable[Item]) -> dict[str, dict[int, str]]:
    """The logs' names, by `file_stem` and number."""
    index: dict[str, dict[int, str]] = {}
    for item in items:
        if found := re.search(r"([^/]+)\.(\d+)\.log$", item.name):
            index.setdefault(found[1], {})[int(found[2])] = item.name
    return index


def each_file(
    transfer: Callable[[str, TreeEntry], None], files: Collection[tuple[str, TreeEntry]], at_once: bool
) -> None:
    """Transfers each file. With `at_once`, small files go in parallel, since each mostly waits."""

    def transfer_one(file: tuple[str, TreeEntry]) -> None:
        retry_on(TransientError, lambda: transfer(*file))

    small = dict(file for file in files if file[1].size < 2**21) if at_once and len(files) > 1 else {}
    if small:
        in_parallel(transfer_one, small.items())
    for file in files:
        if file[0] not in small:
            transfer_one(file)


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int = 8) -> list[R]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)


def _hashing(chunks: Iterable[bytes], digest: str) -> Generator[bytes, None, bool]:
    """Passes the chunks on, and returns whether they had that digest."""
    hasher, rest, size = hashlib.sha256(), iter(chunks), 0
    while size < _HASHED_INLINE and (chunk := next(rest, None)) is not None:
        hasher.update(chunk)
        size += len(chunk)
        yield chunk
    if size >= _HASHED_INLINE:
        from concurrent.futures import ThreadPoolExecutor

        # One thread hashes, in order, while the caller writes.
        with ThreadPoolExecutor(1) as pool:
            pending = collections.deque([pool.submit(hasher.update, b"")] * _CHUNKS_AHEAD)
            for chunk in rest:
                pending.popleft().result()
                pending.append(pool.submit(hasher.update, chunk))
                yield chunk
    return hasher.hexdigest() == digest
