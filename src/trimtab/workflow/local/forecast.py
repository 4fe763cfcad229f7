"""Says what a run would do, by following the planner as far as the cache goes. It writes nothing."""

import contextlib
import time
from collections.abc import Collection

from msgspec import structs

from trimtab.workflow import naming
from trimtab.workflow.board import Board
from trimtab.workflow.local import history
from trimtab.workflow.local.leftovers import Leftovers
from trimtab.workflow.local.request import Request
from trimtab.workflow.part import Part
from trimtab.workflow.planner import Planner
from trimtab.workflow.records import UNFINISHED, Outcome, Record
from trimtab.workflow.runner import commands, inputs
from trimtab.workflow.runner.attempt import printable
from trimtab.workflow.runner.inputs import Unread
from trimtab.workflow.runner.key import Key, listed, why_uncached
from trimtab.workflow.runner.site import Site
from trimtab.workflow.spec import condition, paths, values
from trimtab.workflow.spec.model import Task, Workflow
from trimtab.workflow.spec.paths import Location
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import Damaged, Tree, describe


def forecast(request: Request) -> Board:
    """What would run, or may, stays pending: with `miss` if that is certain, and with `reason` if not."""
    state = request.state
    store = state.store(request.store_url)
    store.check(create=False)
    folder = request.resumed or history.new_run(state, request.workflow.name)
    site = request.site(folder, store, {}, writable=False)
    tasks = {
        n: structs.replace(task, parallel=None, approve=False) for n, task in request.workflow.tasks.items()
    }
    workflow = structs.replace(request.workflow, tasks=tasks)
    planner = Planner(
        workflow,
        folder.name,
        naming.timestamp(request.started or time.time()),
        request.only,
        folder.earlier(),
    )
    written = Ledger(state.ledger_of(request.file.name, "outputs"), writable=False)
    leftovers = Leftovers(workflow, planner.groups, written, state.root)
    misses: dict[str, str] = {}
    unread: dict[str, Unread] = {}
    while part := planner.take(0):
        task = part.task
        if task.name not in unread:
            unread[task.name] = Unread(planner.groups[task.name].claimed.union(task.volumes))
        try:
            found = _predict(part, site, unread[task.name], set(leftovers.reached_by(part)), request)
        except (BadValue, Damaged) as error:
            found = str(error)
        leftovers.claim(part)
        if isinstance(found, str):
            misses[part.name] = printable(found)
        else:
            planner.finish(part, found, 0)
    board = Board()
    board.update(_explain(record, misses, planner, request.workflow) for record in planner.changes())
    return board


def _predict(
    part: Part, site: Site, unread: Unread, stale: Collection[str], request: Request
) -> Outcome | str:
    unavailable = why_uncached(part) or ("--no-cache" if part.task.name in request.forced else None)
    if unavailable and not part.earlier:
        return unavailable
    scanner = Scanner(site.root, site.digests)
    for location in part.inputs:
        if location.url and not site.urls.is_current(scanner, location.path, location.url):
            return f"{location.path} must be fetched to tell"
    on_disk = {path: scanner.scan(path) for path in part.artifacts}
    restored = {
        p: made for p, made in part.artifacts.items() if not on_disk[p] or describe(on_disk[p])[0] != made
    }
    replaced = {*restored, *stale}

    def list_input(location: Location) -> Tree:
        found = inputs.in_folder(scanner, location, unread)
        kept = {path: entry for path, entry in found.items() if not paths.holder(path, replaced)}
        return kept | inputs.in_store(site.store, location, restored)

    variables = commands.variables(part, dict.fromkeys(values.PER_ATTEMPT[1:], ""))
    key = Key(part, site, scanner, unread, site.environment | variables, list_input)
    if part.earlier and part.earlier.fingerprint == key.fingerprint:
        return part.earlier
    if not unavailable and (entry := site.store.look_up(key.digest)):
        return Outcome(
            state="cached", results=entry.results, outputs=entry.outputs, key=key.digest, stamp=key.digest
        )
    return unavailable or key.explain_miss(site.keys.items.get(part.name))


def _explain(record: Record, misses: dict[str, str], planner: Planner, workflow: Workflow) -> Record:
    task = workflow.tasks[record.task]
    if record.state not in UNFINISHED:
        return record
    pending = Record(name=record.name, task=record.task, matrix=record.matrix, state="pending")
    if record.name in misses:
        return structs.replace(pending, miss=misses[record.name])
    if _is_ruled_out(task, workflow.params | record.matrix):
        return structs.replace(pending, state="skipped", reason=f'"when" is false: {task.when}')
    first = [name for name in task.needs if name in planner.groups and planner.groups[name].unfinished]
    return structs.replace(pending, reason=f"after {listed(first)}" if first else "after the other tasks")


def _is_ruled_out(task: Task, known: dict[str, str]) -> bool:
    with contextlib.suppress(BadValue):
        return task.when is not None and not condition.holds(condition.parse(task.when), known)
    return False
