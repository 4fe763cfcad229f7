"""The engine for a folder's runs together with those that anybody has published in a shared store."""

import contextlib
import functools
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from trimtab.errors import UserError
from trimtab.workflow.api.engine import Purpose, UnknownRun
from trimtab.workflow.api.local import LocalEngine
from trimtab.workflow.core import default_run, tags
from trimtab.workflow.core.records import Summary
from trimtab.workflow.core.tags import Tag
from trimtab.workflow.local import history
from trimtab.workflow.local.following import History
from trimtab.workflow.local.published import PublishedRun, PublishedRuns
from trimtab.workflow.spec import own_workflows
from trimtab.workflow.store import formats
from trimtab.workflow.store.backends.backend import StoreError, without_secrets
from trimtab.workflow.store.backends.errors import Unavailable
from trimtab.workflow.store.store import RUN_NAME, Store
from trimtab.workflow.store.tag_folder import TagFolder
from trimtab.workflow.store.tree import join

T = TypeVar("T")


class _Recent(Generic[T]):
    """Reuses an answer for a moment, so that a page that polls spends a fifth of its time on it at most."""

    def __init__(self, ask: Callable[[], T]) -> None:
        self._ask, self._lock = ask, threading.Lock()
        self._answer: tuple[float, T] | None = None

    def get(self, *, fresh: bool) -> T:
        with self._lock:
            if fresh or self._answer is None or time.monotonic() >= self._answer[0]:
                began, is_first = time.monotonic(), self._answer is None
                answer, now = self._ask(), time.monotonic()
                # The first answer fetches everything, so it says little about the cost of the next.
                self._answer = now + (1.0 if is_first else max(1.0, 4 * (now - began))), answer
            return self._answer[1]

    def forget(self) -> None:
        with self._lock:
            self._answer = None


class SharedEngine(LocalEngine):
    """The folder's own copy of a run is the one that is read, so that needs no network."""

    transient_errors = (Unavailable,)

    def __init__(self, path: Path, url: str) -> None:
        super().__init__(path)
        self._url = url
        self.place += f" or {without_secrets(url)}"
        self._published = _Recent(lambda: self._runs.summaries())
        self._published_tags = _Recent(lambda: self._tag_folder.all())

    @functools.cached_property
    def _store(self) -> Store:
        (store := Store.at(self._url)).check(create=False)
        return store

    @functools.cached_property
    def _runs(self) -> PublishedRuns:
        return PublishedRuns(self._store)

    @functools.cached_property
    def _tag_folder(self) -> TagFolder:
        return TagFolder.of(self._store)

    def lacks_store(self) -> bool:
        return self._store.backend.stat(join(self._store.top, formats.MARKER)) is None

    def check(self) -> None:
        self.tags()

    def summaries(self, *, watch: bool = False) -> list[Summary]:
        found = {each.run: each for each in (*self._published.get(fresh=not watch), *self._own_summaries())}
        return tags.attach(history.newest_first(found.values()), self._tags(fresh=not watch))

    def tags(self) -> list[Tag]:
        return self._tags(fresh=True)

    def _tags(self, *, fresh: bool) -> list[Tag]:
        """The store decides for its own runs, since a teammate may have moved or removed a tag."""
        own = (tag for tag in super().tags() if not self._is_the_store(self._store_of(tag.run)))
        return sorted({*own, *self._published_tags.get(fresh=fresh)})

    def _tags_to_show(self) -> list[Tag]:
        with contextlib.suppress(StoreError):
            return self._tags(fresh=False)
        return super().tags()

    def _is_the_store(self, url: str | None) -> bool:
        return url is not None and url.rstrip("/") == self._url.rstrip("/")

    def _exists(self, name: str) -> bool:
        return super()._exists(name) or bool(
            re.fullmatch(RUN_NAME, name) and PublishedRun(self._store, name).stat()
        )

    def _history(self, name: str) -> History:
        return super()._history(name) if self._is_own(name) else PublishedRun(self._store, name)

    def _tagged_run(self, name: str) -> str | None:
        return tags.run_named(self.tags(), name)

    def _unknown(self, name: str) -> UnknownRun:
        known = [word for each in self.summaries() for word in (each.run, *each.tags)]
        return UnknownRun.among(name, known, self.place, more="For a run on a cluster, add --cluster.")

    def default_run(self, purpose: Purpose) -> str:
        """A run of this folder if there is one, and never another workflow's."""
        if self._own_summaries():
            return super().default_run(purpose)
        names = own_workflows.in_folder(self.folder)
        if not (known := [each for each in self.summaries() if not names or each.workflow in names]):
            whose = " of this folder's workflow" * bool(names)
            raise UserError(f'there are no runs{whose} in {self.place}. See "trimtab runs".')
        return default_run.choose(known, purpose)

    def _require_own(self, summary: Summary, action: str) -> None:
        if not self._is_own(summary.run):
            who = f" by {summary.user}" if summary.user else ""
            again = f" To run it again here: trimtab checkout {summary.run} --to FOLDER" * (
                action == "resume"
            )
            raise UserError(
                f"{summary.run} is in the store, and not in this folder's history. "
                f"You can {action} it only in the folder where it was started{who}.{again}"
            )

    def _set_tag(self, tag: Tag, run: Summary) -> None:
        super()._set_tag(tag, run)
        self._published_tags.forget()

    def untag(self, tag: str) -> list[str]:
        """Also removes the folder's copy of a tag that a teammate has moved or removed."""
        copies = [each for each in super().tags() if each.name == tag]
        lost = super().untag(tag) if not copies or self.knows(tag) else []
        for copy in copies:
            self._own_tags.remove(copy)
        return lost or [copy.run for copy in copies]

    def _remove_tag(self, tag: Tag) -> None:
        self._tag_folder.remove(tag)
        super()._remove_tag(tag)
        self._published_tags.forget()
