"""Sets a local run up, executes it, and records how it ended."""

import contextlib
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from trimtab.errors import UserError
from trimtab.workflow.core import naming
from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.run_state import Board
from trimtab.workflow.local import history, volumes
from trimtab.workflow.local.executor import Executor
from trimtab.workflow.local.gpus import Gpus
from trimtab.workflow.local.history import RunFolder, Summary
from trimtab.workflow.local.observer import Observer
from trimtab.workflow.local.request import Request
from trimtab.workflow.local.stale_outputs import Leftovers
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.local.watchdog import Watchdog
from trimtab.workflow.local.worker import Worker
from trimtab.workflow.local.writers import Writers
from trimtab.workflow.runner.context import Site
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.backends.backend import unmetered
from trimtab.workflow.store.gc import claims, retention
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import logs_path
from trimtab.workflow.store.tree import Tree


class Finished(NamedTuple):
    folder: RunFolder
    summary: Summary
    board: Board


def run(request: Request, observer: Observer) -> Finished:
    secrets = request.secrets()
    gpus = Gpus(request.tasks, observer.notice)
    mounts = volumes.targets(request.state.root, request.tasks, Ledger(request.state.links, writable=False))
    if request.store_url:
        request.state.store(request.store_url).check(create=True)
    state = _create_state(request)
    store = state.store(request.store_url)
    # Tasks often wait on a network or a GPU, so a small machine still runs a few at once.
    jobs = request.options.jobs or max(4, _usable_cpus())
    _allow_open_files(jobs)
    with contextlib.ExitStack() as stack:
        lock = stack.enter_context(state.lock(lambda: observer.notice(_waiting_for(state))))
        if not request.store_url:
            store.check(create=True)
        disk.remove(state.scratch)
        state.scratch.mkdir()
        stack.callback(_remove_quietly, state.scratch)
        watchdog = Watchdog(state.root, state.scratch, state.links, lock)
        # If trimtab fails, it is left to do its work.
        stack.push(lambda error, *_: None if error else watchdog.dismiss())
        if mounts:
            watchdog.start()
        stack.enter_context(
            volumes.mounted(state.root, {} if request.isolate else mounts, Ledger(state.links))
        )
        folder = request.resumed or history.new_run(state, request.workflow.name)
        if request.store_url:
            stack.enter_context(store.running(claims.LOCAL, folder.name, observer.notice))
            store.reuse([logs_path(folder.name)])
        summary = _describe(request, folder)
        site = request.site(folder, store, secrets, writable=True)
        stack.callback(site.tracers.close)
        stack.callback(site.digests.flush)
        planner = Planner(
            request.workflow, folder.name, naming.timestamp(summary.started), request.only, folder.earlier()
        )
        written = Ledger(state.ledger_of(request.file.name, "outputs"))
        leftovers = Leftovers(request.workflow, planner.groups, written, state.root)
        snapshot = (
            _snapshot(site, lambda p: p in mounts or leftovers.is_output(p)) if request.isolate else None
        )
        executor = Executor(
            planner=planner,
            run=folder,
            worker=Worker(
                home=site,
                volumes=mounts,
                snapshot=snapshot,
                is_output=leftovers.is_output,
                shares_logs=bool(request.store_url),
            ),
            observer=observer,
            gpus=gpus,
            leftovers=leftovers,
            writers=Writers(request.workflow, leftovers),
            watchdog=watchdog,
            jobs=jobs,
            forced=request.forced,
        )
        stack.enter_context(folder.live())
        folder.save_graph(request.tasks)
        folder.save(summary)
        observer.began(folder.name, executor.board)
        began = time.monotonic()
        executor.execute()
        summary.state, summary.seconds = planner.state, round(time.monotonic() - began, 3)
        store.run_ended(retention.success(summary.state, summary.only))
        summary.counts, summary.results = dict(+executor.board.counts), executor.board.brief_results()
        try:
            folder.save(summary)
        except OSError as error:
            observer.notice(f"warning: the history does not say that this run ended: {error.strerror}.")
        return Finished(folder, summary, executor.board)


def _describe(request: Request, folder: RunFolder) -> Summary:
    return Summary(
        run=folder.name,
        workflow=request.workflow.name,
        file=request.file.name,
        started=request.started or time.time(),
        given=request.params,
        params=request.workflow.params,
        only=request.only,
        isolate=request.isolate,
        store=request.store_url,
    )


def _create_state(request: Request) -> StateFolder:
    try:
        request.state.create()
    except UserError:
        if not request.workflow.roiergasias:
            raise
        import atexit
        import tempfile

        # Such files are often mounted read-only, and their engine kept no history.
        request.state = StateFolder(request.state.root, Path(tempfile.mkdtemp(prefix="trimtab-")))
        atexit.register(_remove_quietly, request.state.path)
    return request.state


def _waiting_for(state: StateFolder) -> str:
    live = next(
        (summary.run for summary in history.summaries(state) if summary.state == "running"), "another run"
    )
    return f"Waiting for {live} to end, since it uses this folder."


def _remove_quietly(path: Path) -> None:
    with contextlib.suppress(OSError):
        disk.remove(path)


def _snapshot(site: Site, leave_out: Callable[[str], bool]) -> Tree:
    from trimtab.workflow.store import snapshot

    tree = snapshot.take(Scanner(site.root, site.digests), leave_out)
    site.store.save_files(site.root, "", tree, unmetered)
    return tree


def _usable_cpus() -> int:
    """Under Slurm or `taskset` they are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _allow_open_files(jobs: int) -> None:
    """macOS starts with a limit of 256, and refuses one above 10,240. A task takes pipes and a log."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(64 + 8 * jobs, 10_240)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < wanted else wanted, hard))
