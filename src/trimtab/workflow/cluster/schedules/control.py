"""Makes, reads and steers schedules, for the command line."""

from typing import Any

from trimtab import Client
from trimtab.errors import UserError
from trimtab.workflow.cluster.client import submit
from trimtab.workflow.cluster.schedules import resource
from trimtab.workflow.cluster.schedules.reconciler import NO_SCHEDULE
from trimtab.workflow.cluster.schedules.resource import KIND, CronWorkflow
from trimtab.workflow.core import naming
from trimtab.workflow.local.request import Request
from trimtab.workflow.spec.diagnostics import quote, suggest
from trimtab.workflow.spec.model import Schedule


def schedule_in(request: Request) -> Schedule:
    if request.workflow.schedule is None:
        raise UserError(f"{request.file}: {NO_SCHEDULE}")
    return request.workflow.schedule


def default_name(request: Request) -> str:
    """It must keep every letter, or two workflows could get one name and replace each other's schedule."""
    given = request.workflow.name
    name = naming.slug(given)
    if name.replace("-", "") != "".join(filter(str.isalnum, given.lower())) or not given.isascii():
        raise UserError(f"{request.file}: {quote(given)} cannot name an object on a cluster. Give --name.")
    return name


def manifest(request: Request, namespace: str, name: str) -> dict[str, Any]:
    """To be applied later, by somebody else."""
    with submit.ship(request, namespace, None) as spec:
        return submit.wrap(KIND, name, namespace, spec)


async def apply(client: Client, request: Request, name: str) -> list[str] | None:
    """If it replaced one, the flags that only that one had. It stays suspended if it was."""
    before = await client.get(KIND, name)
    with submit.ship(request, client.namespace, await submit.home_for(client, request)) as spec:
        after = await client.apply(submit.wrap(KIND, name, client.namespace, spec))
    if before is None:
        return None
    return [flag for flag in _flags(before["spec"]) if flag not in _flags(after["spec"])]


def _flags(spec: dict[str, Any]) -> list[str]:
    return ["--store"] * ("store" in spec) + [f"-p {name}" for name in spec.get("params", ())]


async def schedules(client: Client) -> list[CronWorkflow]:
    return [CronWorkflow.from_object(found) for found in await client.list(KIND, client.namespace)]


async def find(client: Client, name: str) -> CronWorkflow:
    known = {schedule.name: schedule for schedule in await schedules(client)}
    if name not in known:
        fix = suggest(name, known, 'See "trimtab schedule list".')
        raise UserError(f"there is no schedule {quote(name)} in the namespace {client.namespace}.{fix}")
    return known[name]


def problem(schedule: CronWorkflow) -> str | None:
    return next((c.message for c in schedule.conditions if c.type == "Ready" and not c.status), None)


async def set_suspended(client: Client, name: str, suspended: bool) -> None:
    await client.patch(KIND, (await find(client, name)).name, {"spec": {"suspend": suspended}})


async def trigger(client: Client, name: str) -> str:
    """Starts a run whatever `overlap` and `suspend` say, and returns its name."""
    run = f"{name}-{naming.new_run(name).rpartition('-')[2]}"
    await client.create(resource.run_manifest(await find(client, name), run, None))
    return run


async def delete(client: Client, name: str) -> None:
    await client.delete(KIND, name, uid=(await find(client, name)).uid)
