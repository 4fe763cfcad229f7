"""The `.trimtab` folder: its layout, and the lock that lets one run at a time change it."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from trimtab.errors import UserError
from trimtab.workflow.spec import paths, values
from trimtab.workflow.store import formats
from trimtab.workflow.store.backends.disk import Disk, write_whole
from trimtab.workflow.store.store import Store

FORMAT = 2


class StateFolder:
    def __init__(self, root: Path, path: Path | None = None) -> None:
        # One name for the folder, however it was reached. On macOS /tmp and /var are links.
        self.root = Path(os.path.realpath(root))
        self.path = path or self.root / paths.STATE_FOLDER
        self.runs, self.scratch = self.path / "runs", self.path / "tmp"
        self.replaced, self.ledgers = self.path / "replaced", self.path / "ledgers"
        self.digests, self.transfers = self.ledgers / "digests.sqlite", self.ledgers / "transfers.sqlite"
        self.outputs, self.private_key = self.ledgers / "provenance.sqlite", self.ledgers / "key"
        self.links = self.ledgers / "links.sqlite"
        formats.check(Disk(), str(self.path), str(self.path), FORMAT, create=False)

    def ledger_of(self, file: str, what: str) -> Path:
        """A ledger that is not shared with the folder's other workflow files."""
        return self.ledgers / f"{what}-{hashlib.sha256(os.fsencode(file)).hexdigest()[:12]}.sqlite"

    def store(self, url: str | None) -> Store:
        return Store.at(url) if url else Store(Disk(), f"{self.path}/store", f"{paths.STATE_FOLDER}/store")

    def read_private_key(self, *, create: bool) -> bytes:
        """The key for the digests of passwords in this folder's cache entries. It is never uploaded."""
        if create and not self.private_key.exists():
            write_whole(str(self.private_key), [os.urandom(32)], 0o600)
        try:
            return self.private_key.read_bytes()[:32] or os.urandom(32)
        except OSError:
            return os.urandom(32)

    def create(self) -> None:
        try:
            if not (self.path / ".gitignore").exists():
                write_whole(f"{self.path}/.gitignore", [b"*\n"])
            formats.check(Disk(), str(self.path), str(self.path), FORMAT, create=True)
        except OSError as error:
            raise UserError(f"cannot keep history in {self.path}: {error.strerror}.") from None

    @contextlib.contextmanager
    def lock(self, busy: Callable[[], None]) -> Iterator[int]:
        """Calls `busy` while another process holds it. The kernel frees it if that process dies."""
        if os.environ.get(values.RESULTS, "").startswith(f"{self.scratch}/"):
            raise UserError(
                f"a task of a run in {self.root} would wait for that run forever. Use another folder."
            )
        with (self.path / "lock").open("a") as file:
            while not _try_lock(file):
                busy()
            yield file.fileno()


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise UserError(
            f"cannot lock {file.name}: {error.strerror}. "
            f"Make {paths.STATE_FOLDER} a link to a folder on a disk that has file locks."
        ) from None
    return True
