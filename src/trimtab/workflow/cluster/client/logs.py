"""Reads a run's logs: from the store, or from pods that still exist."""

import concurrent.futures
import contextlib
import functools
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import IO

from trimtab import ApiError
from trimtab.errors import UserError
from trimtab.workflow.cluster.client import connection
from trimtab.workflow.cluster.client.connection import Connection
from trimtab.workflow.cluster.client.reader import Pod, launch_of, started_pods, store_of
from trimtab.workflow.cluster.controller.pod_status import main_state
from trimtab.workflow.cluster.resource import Workflow, origin_of
from trimtab.workflow.core.records import Record
from trimtab.workflow.store.store import file_stem

_MOST_COPIES = 8
# Time to fetch what the pod has written so far, so that the first answer is not empty.
_FIRST_WAIT = 0.3


class StoredLogs:
    """Lists each run's logs in the store once."""

    def __init__(self, run: Workflow) -> None:
        self._origin = origin_of(run).run
        self.store = store = store_of(run) if run.spec.store else None
        self._logs_of = functools.cache(lambda owner: store.logs_of(owner) if store else {})

    def of(self, record: Record, *, follow_cache: bool = True) -> dict[int, str]:
        """Maps launch numbers to logs. A cached instance has the logs of the run that it came from."""
        owner = (follow_cache and record.cached_from) or self._origin
        return self._logs_of(owner).get(file_stem(record.name), {})


def read(
    cluster: Connection,
    run: Workflow,
    records: Iterable[Record],
    sink: Callable[[Record, int, bytes], None],
    only_last: bool = False,
) -> None:
    """Gives `sink` each launch's log, and an empty chunk after each."""
    logs, pods = StoredLogs(run), dict[str, dict[int, Pod]]()
    for pod in started_pods(cluster, run):
        instance, launch = launch_of(pod)
        pods.setdefault(instance, {})[launch] = pod
    for record in records:
        stored, live = logs.of(record), {} if record.cached_from else pods.get(record.name, {})
        launches = sorted({*stored, *live})
        for launch in launches[-1:] if only_last or record.cached_from else launches:
            write = functools.partial(sink, record, 0 if record.cached_from else launch)
            # While a pod runs, the store has only the start of its log.
            ask_pod = launch not in stored or (launch in live and "running" in main_state(live[launch]))
            got_from_pod = ask_pod and _from_pod(cluster, live[launch], write)
            if not got_from_pod and logs.store and launch in stored:
                for chunk in logs.store.backend.read(stored[launch]):
                    write(chunk)
            write(b"")


def _from_pod(cluster: Connection, pod: Pod, write: Callable[[bytes], None]) -> bool:
    """Says whether the pod gave any output."""
    wrote = False

    def note(chunk: bytes) -> None:
        nonlocal wrote
        wrote = True
        write(chunk)

    with contextlib.suppress(ApiError):
        connection.blocking(cluster.copy_log)(pod["metadata"]["name"], note, follow=False)
    return wrote


class LogCopies:
    """Copies pods' logs to files as they grow, since Kubernetes cannot give a log from an offset."""

    def __init__(self, cluster: Connection) -> None:
        self._cluster, self._lock = cluster, threading.Lock()
        self._copies: OrderedDict[str, tuple[IO[bytes], concurrent.futures.Future[None]]] = OrderedDict()

    def path(self, pod: Pod) -> str:
        uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
        with self._lock:
            if uid not in self._copies:
                # It is deleted when it is dropped, or when the process exits.
                file = tempfile.NamedTemporaryFile(buffering=0, prefix="trimtab-log-")  # noqa: SIM115
                copying = connection.start(self._cluster.copy_log(name, file.write, follow=True))
                self._copies[uid] = file, copying
                concurrent.futures.wait([copying], _FIRST_WAIT)
            self._copies.move_to_end(uid)
            if len(self._copies) > _MOST_COPIES:
                self._copies.popitem(last=False)[1][1].cancel()
            copy, copying = self._copies[uid]
            if copying.done() and (error := copying.exception()):
                del self._copies[uid]  # The next call tries again.
                raise UserError(f"cannot read the log of the pod {name}: {error}")
            return copy.name
