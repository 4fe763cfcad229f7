"""Keeps a summary of each run in a namespace up to date, so that listing them again costs nothing."""

import contextlib
import threading
from typing import Any

from trimtab.errors import UserError
from trimtab.kube.errors import UnknownKindError
from trimtab.kube.kinds import Endpoint
from trimtab.kube.watch import Watch
from trimtab.workflow.cluster.client import connection, runs
from trimtab.workflow.cluster.client.connection import Connection
from trimtab.workflow.cluster.resource import KIND, Workflow
from trimtab.workflow.core.records import Summary


class WatchedRuns:
    def __init__(self, cluster: Connection) -> None:
        self._complete: dict[str, Summary] = {}
        self._filling = self._complete
        self._problem: UserError | None = None
        self._heard = threading.Event()
        self._watch = connection.start(Watch(cluster.client, KIND, self, cluster.namespace).run())

    def newest_first(self) -> list[Summary]:
        self._heard.wait()
        if self._problem:
            raise UserError(str(self._problem))
        # Times are whole seconds. On a tie, the run that arrived last comes first.
        return sorted(self._complete.copy().values(), key=lambda summary: summary.started)[::-1]

    def stop(self) -> None:
        self._watch.cancel()

    def listing(self, endpoint: Endpoint) -> None:
        self._filling = {}

    def listed(self, version: str) -> None:
        self._complete = self._filling
        self.health(None)

    def changed(self, obj: dict[str, Any]) -> None:
        with contextlib.suppress(UserError):
            self._filling[obj["metadata"]["name"]] = runs.summary(Workflow.from_object(obj))

    def deleted(self, obj: dict[str, Any]) -> None:
        self._filling.pop(obj["metadata"]["name"], None)

    def absent(self, error: UnknownKindError) -> None:
        self.health(error)

    def health(self, problem: UserError | None) -> None:
        self._problem = problem
        self._heard.set()
