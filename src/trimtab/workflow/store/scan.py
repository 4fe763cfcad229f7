"""Lists the files in a folder with their digests, hashing only those that have changed."""

import hashlib
import os
import stat
import time
from collections.abc import Callable

from trimtab.workflow.store import hard_links
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.backends.backend import CHUNK, Meter, StoreError, unmetered
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.tree import DIGEST, Tree, TreeEntry, join

_ONE_READ = 2**16
# A larger file is slow to hash again, so its digest is committed at once.
_BATCHED_BYTES = 2**24


class Scanner:
    def __init__(self, root: str, digests: Ledger, meter: Meter = unmetered) -> None:
        self.root, self.meter, self._digests = root, meter, digests

    def scan(self, top: str, *, follow: bool = False, skip: Callable[[str], bool] | None = None) -> Tree:
        """The tree at `top`, empty if there is none. With `follow`, a link counts as what it leads to."""
        tree: Tree = {}
        pending: list[tuple[str, tuple[tuple[int, int], ...]]] = [("", ())]
        while pending:
            below, above = pending.pop()
            path = join(top, below)
            full = f"{self.root}/{path}"
            try:
                status = os.lstat(full)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if follow and stat.S_ISLNK(status.st_mode) and os.path.exists(full):
                target = os.stat(full)
                status = status if (target.st_dev, target.st_ino) in above else target
            mode = status.st_mode & 0o777
            if stat.S_ISREG(status.st_mode):
                tree[below] = TreeEntry("file", mode, status.st_size, self.digest(path, status))
            elif stat.S_ISLNK(status.st_mode):
                tree[below] = TreeEntry("link", content=os.readlink(full))
            elif stat.S_ISDIR(status.st_mode):
                tree[below] = TreeEntry("folder", mode)
                above = (*above, (status.st_dev, status.st_ino))
                names = (name for name in os.listdir(full) if not (skip and skip(join(path, name))))
                pending += [(join(below, name), above) for name in names]
            elif not below:
                raise StoreError(f"{path} is a pipe, a socket or a device. Name a file or a folder.")
        return tree

    def known_digest(self, path: str, signature: str) -> str | None:
        match self._digests.items.get(path):
            case [str(known), str(digest)] if DIGEST.fullmatch(digest):
                if known == signature or hard_links.only_relinked(self._digests, known, signature):
                    return digest
        return None

    def digest(self, path: str, status: os.stat_result) -> str:
        signature = disk.signature(status)
        if path in self._digests.items and (known := self.known_digest(path, signature)):
            return known
        settled, full = _settle(status), f"{self.root}/{path}"
        if 0 < status.st_size < _ONE_READ:
            # A data set may have a million such files, so this takes the fewest steps.
            self.meter(path, status.st_size, ())
            descriptor = os.open(full, os.O_RDONLY)
            try:
                data = os.read(descriptor, status.st_size + 1)
            finally:
                os.close(descriptor)
            if len(data) == status.st_size:
                digest = hashlib.sha256(data).hexdigest()
                if settled:
                    self._digests.set_soon(path, [signature, digest])
                return digest
        hasher = hashlib.sha256()
        for chunk in self.meter(path, status.st_size, disk.read_chunks(full)):
            hasher.update(chunk)
        if settled:
            self._record(path, status, hasher.hexdigest())
        return hasher.hexdigest()

    def wrote(self, path: str, entry: TreeEntry) -> None:
        """Records the digest of a large file that was just written, so that it need not be hashed again."""
        if entry.size > CHUNK and _settle(status := os.stat(f"{self.root}/{path}")):
            self._record(path, status, entry.content)

    def _record(self, path: str, status: os.stat_result, digest: str) -> None:
        self._digests.set(path, [disk.signature(status), digest], commit=status.st_size > _BATCHED_BYTES)


def _settle(status: os.stat_result) -> bool:
    """Whether any later edit will show in the signature. It waits if hashing again would take longer."""
    if not (wait := disk.unsettled(status)):
        return True
    if wait < min(status.st_size / 2**28, 2.0):
        time.sleep(wait)
        return True
    return False
