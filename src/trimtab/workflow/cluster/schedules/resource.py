"""The `CronWorkflow` resource, and the runs that it makes."""

import re
from typing import Annotated, Any

from pydantic import Field

from trimtab import Model, Patch, Resource, Rule
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.resource import ShippedFolder, Workflow

KIND = "trimtab.dev/v1alpha1/CronWorkflow"
# On each of its runs.
LABEL = "trimtab.dev/schedule"
LONGEST_NAME = 63  # as a label's value


# Not Patch itself, which the toolkit would apply to the schedule's own children.
class RunPatch(Patch):
    """A change to the Jobs of each run."""


class CronWorkflowSpec(Model):
    workflow: str
    """The workflow file. Its `schedule` key says when it runs."""
    params: dict[str, str] = Field(default={})
    """Values for its params. A key of a map is named as in `model.hidden`."""
    param_files: dict[str, str] = Field(default={})
    """The text of each file of defaults that its `params` key names, by the file's path."""
    parallelism: int = Field(default=100, ge=1, le=1000)
    """The most tasks of a run that have a Job at once."""
    store: str | None = Field(default=None, pattern="^(s3|gs|az|file)://.+")
    """Where outputs, the cache and logs go. Pods take its keys from the Secret trimtab-store."""
    folder: ShippedFolder | None = None
    """The workflow's folder, as `trimtab schedule` shipped it."""
    patches: Annotated[
        list[RunPatch], Rule("self.all(patch, patch.kind == 'Job')", "can only be of the kind Job")
    ] = Field(default=[], max_length=100)
    """Changes to its runs' Jobs, such as to their resources or scheduling."""
    suspend: bool = False
    """Starts no runs. The times that are missed meanwhile are skipped."""


class CronWorkflowStatus(Model):
    # Times are plain strings, since kubectl shows a date as an age, and one in the future as "<invalid>".
    cron: str | None = None
    timezone: str | None = None
    next_time: str | None = None
    """When the next run is due, in UTC."""
    last_time: str | None = None
    """When the last run that it started was due, in UTC."""
    active: int = 0
    """Its runs that have not ended."""


class CronWorkflow(
    Resource[CronWorkflowSpec, CronWorkflowStatus],
    group="trimtab.dev",
    version="v1alpha1",
    columns={
        "Cron": "status.cron",
        "Timezone": "status.timezone",
        "Suspend": "spec.suspend",
        "Active": "status.active",
        "Last": "status.lastTime",
        "Next": "status.nextTime",
    },
):
    """Runs a trimtab workflow at set times."""


def run_name(schedule: str, time: str) -> str:
    """The same for each try at one tick, so that the API server refuses a second run."""
    return f"{schedule}-{re.sub('[^0-9]', '', time)[:12]}"


def tick_of(run: Workflow) -> str | None:
    """None for a run that no tick started."""
    schedule, time = run.labels.get(LABEL), run.spec.scheduled_time
    return time if schedule and time and run.name == run_name(schedule, time) else None


def run_manifest(schedule: CronWorkflow, name: str, time: str | None) -> dict[str, Any]:
    api_version, _, kind = KIND.rpartition("/")
    owner = {"apiVersion": api_version, "kind": kind, "name": schedule.name, "uid": schedule.uid}
    spec = schedule.spec.model_dump(by_alias=True, exclude={"suspend"}, exclude_none=True)
    return {
        "apiVersion": api_version,
        "kind": Workflow.__name__,
        "metadata": {
            "name": name,
            "namespace": schedule.namespace,
            "labels": {LABEL: schedule.name}
            | {key: text for key, text in schedule.labels.items() if key == names.CLASS},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": spec | ({"scheduledTime": time} if time else {}),
    }
