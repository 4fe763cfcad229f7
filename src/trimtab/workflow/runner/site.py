"""What the runner needs from whoever calls it: a place to work, and somebody to tell."""

from typing import Protocol

from msgspec import Struct

from trimtab.workflow.runner.sources import Sources
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.urls import Urls


class Site(Struct, kw_only=True):
    """A folder in which attempts run. Every path here is absolute."""

    root: str
    store: Store
    sources: Sources
    urls: Urls
    digests: Ledger
    # Each instance's last key, by its parts, from which a miss is explained.
    keys: Ledger
    scratch: str
    replaced: str
    checkpoints: str
    # The image, or the operating system and architecture.
    platform: str
    # What every task inherits. It holds no secret.
    environment: dict[str, str]
    secrets: dict[str, str]


class Listener(Protocol):
    def launching(self, miss: str | None) -> None:
        """It was not in the cache, for this reason, and is about to run."""

    def spawned(self, process: int, command: str) -> None: ...

    def output(self, data: bytes) -> None: ...

    def notice(self, text: str) -> None: ...

    def transferred(self, label: str, done: int, total: int) -> None: ...


class Stop:
    """Set from another thread. Once `forced`, the rest of the grace period is given up."""

    asked = False
    forced = False


class Stopped(Exception):
    pass
