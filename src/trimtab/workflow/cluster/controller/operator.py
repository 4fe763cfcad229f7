"""The workflow operator. It reads no Secret and no store."""

import functools
from datetime import UTC, datetime

from trimtab import Client, Condition, Context, Desired, Operator
from trimtab.errors import UserError
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.client import store_prefix
from trimtab.workflow.cluster.controller import accounts, finished_runs, pod_status
from trimtab.workflow.cluster.controller import status as reporting
from trimtab.workflow.cluster.controller.check_queue import CheckQueue
from trimtab.workflow.cluster.controller.reconcile import Step
from trimtab.workflow.cluster.controller.run_cache import Memories, Memory
from trimtab.workflow.cluster.controller.warning_events import Complaints
from trimtab.workflow.cluster.names import CONFIG_MAP, JOB, POD
from trimtab.workflow.cluster.resource import ENDED, Workflow, WorkflowStatus
from trimtab.workflow.cluster.schedules import reconciler as schedules
from trimtab.workflow.cluster.schedules.resource import CronWorkflow
from trimtab.workflow.roiergasias import operator as roiergasias

NAME = "workflows"
# Most pods start sooner than this, and cost no request.
_FIRST_INQUIRY = 3.0
_LONGEST_SILENCE = 60.0
_LOST_JOURNAL = "Some of this run's journal was deleted. It stops here, so that no finished task runs again."


def build(runner_image: str, with_roiergasias: bool = False) -> Operator:
    operator = Operator(NAME)
    if with_roiergasias:
        roiergasias.add_to(operator, runner_image)
    memories, complaints, turns = Memories(), Complaints(), reporting.Turns()
    checks: CheckQueue[Memory] = CheckQueue()

    @operator.reconciler(
        Workflow,
        owns=[CONFIG_MAP, JOB],
        reads=[(POD, names.RUN), accounts.READS, CronWorkflow],
        permissions={"events": ["list"], "pods": ["delete", "patch"], "workflows.trimtab.dev": ["delete"]},
    )
    async def reconcile(run: Workflow, context: Context) -> Desired:
        now = context.now.timestamp()
        memory = memories.take(run.uid, now)
        if run.status and run.status.phase in ENDED:
            return finished_runs.tend(run, run.status, context)
        recorded = run.status.recorded if run.status else 0
        if not memory:
            if not context.children(CONFIG_MAP) and schedules.is_held(run, context):
                return Desired(conditions=[Condition("Ready", False, "Pending", "waiting for its schedule")])
            # A run that has begun goes on, even if the release that accepted it had higher limits.
            begun = bool(run.status and run.status.progress)
            check = checks.start(run.uid, functools.partial(Memory, run, runner_image), limited=not begun)
            if not (begun or context.children(CONFIG_MAP)) and (later := checks.postponed(check)):
                return later
            try:
                memory = await check.wait()
            except UserError as error:
                return finished_runs.fail(run, str(error), context)
            finally:
                if check.done:
                    checks.forget(run.uid)
            memory.large = not check.quick
            memory.manifests.account = accounts.chosen(context)
            if client := _client(context):
                memory.manifests.home = await store_prefix.of(client) if run.spec.store else ""
                await memory.fetch(client)
        elif memory.journal.count < recorded:  # Another release had the run meanwhile.
            await memory.fetch(context.client)
        memories.put(run.uid, memory, now)
        await memory.catch_up(context)
        if memory.journal.count < recorded:
            return finished_runs.fail(run, _LOST_JOURNAL, context)
        step = await _take_step(run, memory, complaints, context)
        status = _report(run, memory, step, turns, context.now)
        if status.phase in ENDED:
            memories.take(run.uid, now)
            step.wake += [now] if run.spec.ttl_seconds_after_finished is not None else []
        elif memory.status_due:
            step.wake.append(memory.status_due)
        wake = datetime.fromtimestamp(min(step.wake), UTC) if step.wake else None
        return reporting.desired(status, step.children, wake, step.effects)

    schedules.add_to(operator)
    return operator


def _client(context: Context) -> Client | None:
    try:
        return context.client
    except UserError:  # A plan that is made with no cluster.
        return None


def _report(
    run: Workflow, memory: Memory, step: Step, turns: reporting.Turns, now: datetime
) -> WorkflowStatus:
    """The first status and the last are written at once. Those between wait for their turn."""
    shown = run.status if memory.replay.planner.state == "running" else None
    if shown and memory.status_due and now.timestamp() < memory.status_due:
        return shown
    status = reporting.status(memory.replay, step.verdicts, memory.journal.count, now)
    if shown and status != shown and not memory.status_due:
        memory.status_due = turns.next(now.timestamp())
        return shown
    memory.status_due = None
    return status


async def _take_step(run: Workflow, memory: Memory, complaints: Complaints, context: Context) -> Step:
    step = Step(run, memory, context)
    step.take()
    if step.silent and await _inquire(run, step, memory, complaints, context):
        await memory.catch_up(context)  # The cache has moved on meanwhile.
        step = Step(run, memory, context)
        step.take()
    if step.silent:
        step.wake.append(memory.next_inquiry)
    return step


async def _inquire(
    run: Workflow, step: Step, memory: Memory, complaints: Complaints, context: Context
) -> bool:
    """Asks what became of the silent Jobs and pods, less often as they age. Says whether it asked."""
    now = context.now.timestamp()
    oldest = min(pod_status.seconds(subject["metadata"]["creationTimestamp"]) for subject in step.silent)
    memory.next_inquiry = max(memory.next_inquiry, oldest + _FIRST_INQUIRY)
    if now < memory.next_inquiry:
        return False
    memory.next_inquiry = now + min(now - oldest, _LONGEST_SILENCE)
    if step.ended_unseen:
        # The watch of pods may be far behind that of Jobs, so only the server can say that a pod is gone.
        pods = await context.client.list(POD, run.namespace, labels=f"{names.RUN}={run.uid}")
        there = {pod["metadata"]["labels"].get(names.PART) for pod in pods}
        memory.seen |= dict.fromkeys(step.ended_unseen - there, True)
    memory.complaints = await complaints.about(step.silent[0]["metadata"]["namespace"], context)
    return True
