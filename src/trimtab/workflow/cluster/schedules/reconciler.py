"""Starts a schedule's runs, once for each tick, and deletes the old ones.

A tick's run has a fixed name, so it cannot be made twice while it exists. It starts no task until the
schedule's status has moved past its tick, so it cannot be made again after it has run and been deleted.
"""

import functools
from datetime import datetime

from trimtab import ApiError, Condition, Context, Desired, Effect, Event, Operator
from trimtab.errors import UserError
from trimtab.workflow.cluster import checking, tags
from trimtab.workflow.cluster.check_queue import Check, CheckQueue
from trimtab.workflow.cluster.resource import KIND, Workflow, has_ended
from trimtab.workflow.cluster.schedules import resource, ticks
from trimtab.workflow.cluster.schedules.resource import LABEL, CronWorkflow, CronWorkflowStatus, tick_of
from trimtab.workflow.core import naming
from trimtab.workflow.spec.model import Schedule

NO_SCHEDULE = 'it has no "schedule". Add one, such as: schedule: {cron: "30 2 * * *", timezone: Europe/Paris}'
_checks: CheckQueue[Schedule] = CheckQueue()


def add_to(operator: Operator) -> None:
    operator.reconciler(
        CronWorkflow,
        reads=[(Workflow, LABEL)],
        permissions={"workflows.trimtab.dev": ["create", "patch", "delete"]},
    )(reconcile)


def is_held(run: Workflow, context: Context) -> bool:
    """Whether its schedule has yet to record that it made this run."""
    if not (tick := tick_of(run)) or not (schedule := context.get(CronWorkflow, run.labels[LABEL])):
        return False
    return tick > ((schedule.status and schedule.status.last_time) or "")


def reconcile(cron: CronWorkflow, context: Context) -> Desired:
    check = _check(cron)
    if later := _checks.postponed(check):
        return later
    runs, before = context.list(Workflow, labels={LABEL: cron.name}), cron.status or CronWorkflowStatus()
    active = [run for run in runs if not has_ended(run)]
    # A run is ahead of the status if the operator stopped between writing the two.
    last = max(filter(None, (before.last_time, *map(tick_of, runs))), default=None)
    status = CronWorkflowStatus(last_time=last, active=len(active))
    try:
        if len(cron.name) > resource.LONGEST_NAME:
            raise UserError(f"a schedule's name may have at most {resource.LONGEST_NAME} characters.")
        schedule = check.result()
    except UserError as error:
        message = str(error)[:20_000]
        cause = ("InvalidSpec", message)
        conditions = [Condition("Ready", False, *cause), Condition("Stalled", True, *cause)]
        return Desired(status=status, conditions=conditions, events=[Event(*cause, warning=True)])
    status.cron, status.timezone = schedule.cron, schedule.timezone
    action, tick, due = ticks.decide(
        schedule, _due(cron, schedule, last, context.now), context.now, bool(active)
    )
    time = naming.timestamp(tick.timestamp()) if tick else ""
    effects, events = [], []
    if action == "start":
        name = resource.run_name(cron.name, time)
        effects.append(Effect(f"start {name}", functools.partial(_start, cron, name, time, context)))
        events.append(Event("Started", f"Started {name}, for {time}."))
        status.last_time, status.active = time, len(active) + 1
    elif action == "skip":
        events.append(
            Event("Skipped", f"Skipped {time}, since {active[0].name} has not ended.", warning=True)
        )
    elif action == "replace":
        effects += [_cancel(run, context) for run in active if not run.spec.cancel]
        events.append(Event("Replacing", f"Cancelled {active[0].name}, to make way for {time}."))
    effects += [_delete(run, context) for run in _surplus(runs, schedule.keep, before.last_time)]
    status.next_time = naming.timestamp(due.timestamp()) if due else None
    return Desired(status=status, effects=effects, events=events, wake=None if action == "replace" else due)


def _check(cron: CronWorkflow) -> Check[Schedule]:
    """Cached, since each change of a run's status triggers a reconcile."""
    spec, has_store = cron.spec, cron.spec.store is not None
    key = (spec.workflow, tuple(spec.params.items()), tuple(spec.param_files.items()), has_store)
    return _checks.start(
        key, functools.partial(_read, spec.workflow, spec.params, spec.param_files, has_store)
    )


def _read(text: str, params: dict[str, str], param_files: dict[str, str], has_store: bool) -> Schedule:
    if (schedule := checking.load(text, params, [], has_store, param_files).schedule) is None:
        raise UserError(f"spec.workflow: {NO_SCHEDULE}")
    return schedule


def _due(cron: CronWorkflow, schedule: Schedule, last: str | None, now: datetime) -> datetime | None:
    """The first tick not yet handled. A schedule that was resumed, fixed or changed counts from now."""
    if cron.spec.suspend:
        return None
    before = cron.status or CronWorkflowStatus()
    unchanged = (before.cron, before.timezone, before.last_time) == (schedule.cron, schedule.timezone, last)
    if unchanged and before.next_time:
        return datetime.fromisoformat(before.next_time)
    is_new = cron.generation == 1 and not before.cron and not last
    since = cron.created if is_new and cron.created else now
    # The clock of the last leader may have been ahead of this one's.
    return next(ticks.after(schedule, max(since, datetime.fromisoformat(last)) if last else since), None)


def _surplus(runs: list[Workflow], keep: int, recorded: str | None) -> list[Workflow]:
    ended = [run for run in runs if has_ended(run) and not tags.of(run.labels)]
    ended.sort(key=lambda run: (run.created, run.name), reverse=True)
    return [run for run in ended[keep:] if (tick_of(run) or "") <= (recorded or "")]


async def _start(cron: CronWorkflow, name: str, time: str, context: Context) -> None:
    # A new leader's cache may be behind. Then the status write fails too, and it reconciles again.
    live = await context.client.get(resource.KIND, cron.name)
    if not live or live["metadata"].get("deletionTimestamp"):
        return
    if (live["metadata"]["uid"], live["metadata"]["generation"]) != (cron.uid, cron.generation):
        return
    if live.get("status", {}).get("nextTime") != (cron.status and cron.status.next_time):
        return
    try:
        await context.client.create(resource.run_manifest(cron, name, time))
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise


def _cancel(run: Workflow, context: Context) -> Effect:
    patch = {"spec": {"cancel": True}}
    return Effect(f"cancel {run.name}", lambda: context.client.patch(KIND, run.name, patch))


def _delete(run: Workflow, context: Context) -> Effect:
    return Effect(f"delete {run.name}", lambda: tags.delete_unless_tagged(context.client, run))
