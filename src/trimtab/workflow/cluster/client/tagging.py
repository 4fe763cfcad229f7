"""Sets, finds and removes the tags of a namespace's runs."""

from trimtab import ApiError
from trimtab.errors import UserError
from trimtab.workflow.cluster import tags
from trimtab.workflow.cluster.client.connection import Connection
from trimtab.workflow.cluster.resource import KIND
from trimtab.workflow.cluster.schedules.resource import CronWorkflow
from trimtab.workflow.core.tags import Tag


def find(cluster: Connection, name: str | None = None) -> list[Tag]:
    """Every tag of the runs that have the tag `name`, or of all runs."""
    found = cluster.list(KIND, cluster.namespace, labels=f"{tags.PREFIX}{name}" if name else "")
    listed = (run["metadata"] for run in found)
    return sorted(Tag(tag, each["name"]) for each in listed for tag in tags.of(each.get("labels", {})))


def add(cluster: Connection, tag: Tag) -> None:
    owners = (cluster.get(KIND, tag.run) or {}).get("metadata", {}).get("ownerReferences", [])
    # Kubernetes would delete the run with its schedule. The schedule finds its runs by a label.
    others = [owner for owner in owners if owner["kind"] != CronWorkflow.__name__]
    changed = {"ownerReferences": others} if others != owners else {}
    try:
        cluster.patch(KIND, tag.run, {"metadata": {"labels": {tags.PREFIX + tag.name: ""}, **changed}})
    except ApiError as error:
        if error.code != 404:
            raise
        raise UserError(f"{tag.run} has just been deleted.") from None


def remove(cluster: Connection, tag: Tag) -> None:
    cluster.patch(KIND, tag.run, {"metadata": {"labels": {tags.PREFIX + tag.name: None}}})
