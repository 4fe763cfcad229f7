"""The workflow operator. It reads no Secret and no store."""

import asyncio
from collections import OrderedDict
from datetime import UTC, datetime, timedelta

from trimtab import Condition, Context, Desired, Effect, Operator
from trimtab.errors import UserError
from trimtab.workflow.cluster import homes, names, reporting, roiergasias, verdict
from trimtab.workflow.cluster.complaints import Complaints
from trimtab.workflow.cluster.resource import ENDED, KIND, Workflow, WorkflowStatus
from trimtab.workflow.cluster.schedules import reconciler as schedules
from trimtab.workflow.cluster.schedules.resource import CronWorkflow
from trimtab.workflow.cluster.stepping import CONFIG_MAP, JOB, POD, Memory, Step, existing

NAME = "workflows"
# A deleted run says no goodbye, so its memory goes when it has been idle this long. It can be rebuilt.
_IDLE_SECONDS = 600
# Changes short of the end are gathered for this long, so that a status write does not hold up the next Job.
_STATUS_DELAY = 1.0
# Most pods start sooner than this, and cost no request.
_FIRST_INQUIRY = 3.0
_LONGEST_SILENCE = 60.0


def build(runner_image: str, with_roiergasias: bool = False) -> Operator:
    operator = Operator(NAME)
    if with_roiergasias:
        roiergasias.add_to(operator, runner_image)
    memories: OrderedDict[str, tuple[Memory, float]] = OrderedDict()
    complaints = Complaints()

    @operator.reconciler(
        Workflow,
        owns=[CONFIG_MAP, JOB],
        reads=[(POD, names.RUN), CronWorkflow],
        permissions={"events": ["list"], "workflows.trimtab.dev": ["delete"]},
    )
    async def reconcile(run: Workflow, context: Context) -> Desired:
        now = context.now.timestamp()
        while memories and next(iter(memories.values()))[1] < now - _IDLE_SECONDS:
            memories.popitem(last=False)
        memory = memories.pop(run.uid, (None,))[0]
        if run.status and run.status.phase in ENDED:
            return _after_the_end(run, run.status, context)
        if not memory:
            if not context.children(CONFIG_MAP) and schedules.is_held(run, context):
                return Desired(conditions=[Condition("Ready", False, "Pending", "waiting for its schedule")])
            home = await _home(context) if run.spec.store else ""
            try:
                memory = await _remember(run, runner_image)
            except UserError as error:
                return _after_the_end(run, _failure(str(error), context), context)
            memory.manifests.home = home
        memories[run.uid] = (memory, now)
        memory.catch_up(context)
        if memory.journal.count < (run.status.recorded if run.status else 0):
            return _lost_journal(run, context)
        step = Step(run, memory, context)
        step.take()
        if step.silent and await _inquire(step, memory, complaints, context):
            # The cache has moved on meanwhile.
            step = Step(run, memory, context)
            step.take()
        if step.silent:
            step.wake.append(memory.next_inquiry)
        status = reporting.status(memory.replay, step.verdicts, memory.journal.count, context.now)
        if status.phase in ENDED:
            del memories[run.uid]
            step.wake += [now] if run.spec.ttl_seconds_after_finished is not None else []
        elif run.status and status != run.status:
            due = memory.status_due = memory.status_due or now + _STATUS_DELAY
            if now < due:
                status = run.status
                step.wake.append(due)
            else:
                memory.status_due = None
        wake = datetime.fromtimestamp(min(step.wake), UTC) if step.wake else None
        return reporting.desired(status, step.children, wake)

    schedules.add_to(operator)
    return operator


async def _home(context: Context) -> str:
    try:
        client = context.client
    except UserError:  # A plan that is made with no cluster.
        return ""
    return await homes.of(client)


async def _remember(run: Workflow, runner_image: str) -> Memory:
    # A large file takes seconds to check, which must not keep the lease from being renewed.
    large = len(run.spec.workflow) > 2**15
    return await asyncio.to_thread(Memory, run, runner_image) if large else Memory(run, runner_image)


def _failure(message: str, context: Context) -> WorkflowStatus:
    return WorkflowStatus(
        phase="Failed", message=message[:20_000], finished_at=context.now.replace(microsecond=0)
    )


def _lost_journal(run: Workflow, context: Context) -> Desired:
    message = "Some of this run's journal was deleted. It stops here, so that no finished task runs again."
    kept = [existing(CONFIG_MAP, child["metadata"]["name"]) for child in context.children(CONFIG_MAP)]
    return reporting.desired(_failure(message, context), kept, None)


def _after_the_end(run: Workflow, status: WorkflowStatus, context: Context) -> Desired:
    kept = [
        existing(kind, child["metadata"]["name"])
        for kind in (CONFIG_MAP, JOB)
        for child in context.children(kind)
    ]
    ttl = run.spec.ttl_seconds_after_finished
    expiry = None if ttl is None or not status.finished_at else status.finished_at + timedelta(seconds=ttl)
    if expiry is None or expiry > context.now:
        return reporting.desired(status, kept, expiry)
    delete = Effect("delete the expired run", lambda: context.client.delete(KIND, run.name, uid=run.uid))
    return reporting.desired(status, kept, None, [delete])


async def _inquire(step: Step, memory: Memory, complaints: Complaints, context: Context) -> bool:
    """Asks why the silent Jobs and pods do not start, less often as they age. Says whether it asked."""
    now = context.now.timestamp()
    oldest = min(verdict.seconds(subject["metadata"]["creationTimestamp"]) for subject in step.silent)
    memory.next_inquiry = max(memory.next_inquiry, oldest + _FIRST_INQUIRY)
    if now < memory.next_inquiry:
        return False
    memory.next_inquiry = now + min(now - oldest, _LONGEST_SILENCE)
    memory.complaints = await complaints.about(step.silent[0]["metadata"]["namespace"], context)
    return True
