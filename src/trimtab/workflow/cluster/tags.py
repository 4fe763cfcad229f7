"""A run's tags are labels of its `Workflow`, so the operator sees them, and keeps the run."""

from collections.abc import Mapping

from trimtab import ApiError, Client
from trimtab.workflow.cluster.resource import KIND, Workflow

PREFIX = "tags.trimtab.dev/"


def of(labels: Mapping[str, str]) -> list[str]:
    return sorted(label.removeprefix(PREFIX) for label in labels if label.startswith(PREFIX))


async def delete_unless_tagged(client: Client, run: Workflow) -> bool:
    """Whether the run is gone. It asks the server, since the run may have got a tag a moment ago."""
    while (live := await client.get(KIND, run.name)) and (metadata := live["metadata"])["uid"] == run.uid:
        if of(metadata.get("labels", {})):
            return False
        try:
            await client.delete(KIND, run.name, uid=run.uid, resource_version=metadata["resourceVersion"])
            break
        except ApiError as error:
            if error.code != 409:
                raise
    return True
