"""Sets and removes the tags of runs that were not on a cluster.

The tag of a run that used a shared store is kept in that store. The run's own folder has a copy, so that
listing the folder's runs needs no network.
"""

import contextlib
import fcntl
from collections.abc import Iterator

from trimtab.errors import UserError
from trimtab.workflow.core.tags import Tag
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.backends.disk import Disk
from trimtab.workflow.store.gc import claims
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tag_folder import TagFolder


def in_folder(state: StateFolder) -> TagFolder:
    return TagFolder(Disk(), f"{state.path}/tags")


@contextlib.contextmanager
def lock(state: StateFolder) -> Iterator[None]:
    """gc holds this, so that no run gets a tag after gc has chosen to remove it."""
    with (state.path / "tags.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def set_in_folder(state: StateFolder, tag: Tag) -> None:
    with lock(state):
        if not (state.runs / tag.run).is_dir():
            raise UserError(f"gc has just removed {tag.run}.")
        in_folder(state).set(tag)


def set_in_store(store: Store, tag: Tag, own: RunFolder | None) -> None:
    """As with a claim, it writes and then looks for gc, which announces itself and then reads the tags."""
    from trimtab.workflow.local.published import PublishedRun
    from trimtab.workflow.local.publishing import Publisher

    tags, run = TagFolder.of(store), PublishedRun(store, tag.run)
    gone = UserError(f"gc has removed {tag.run} from {store.label}, so there is nothing for a tag to keep.")
    if not (was_published := bool(run.stat())) and not (own and _has_claims(store, tag.run)):
        raise gone
    before = [each for each in tags.all() if each.name == tag.name]
    tags.set(tag)
    claims.wait_for_sweeps(store.backend, store.top)
    if not (run.stat() if was_published else _has_claims(store, tag.run)):
        tags.set(before[0]) if before else tags.remove(tag)
        raise gone
    # An earlier release did not publish its runs, and a run that crashed did not publish its end.
    if own and not own.is_live() and not (was_published and run.summary().seconds is not None):
        Publisher(own, store, lambda _: None).publish(last=True)


def _has_claims(store: Store, run: str) -> bool:
    return any(store.backend.list(claims.folder_of(store.top, claims.LOCAL, run)))
