"""Lists a namespace's runs, and describes each from its `Workflow` object alone."""

import functools
import re
from pathlib import Path

from trimtab.errors import UserError
from trimtab.workflow.cluster import names, run_params, tags
from trimtab.workflow.cluster.client.connection import Connection
from trimtab.workflow.cluster.resource import KIND, Workflow, origin_of
from trimtab.workflow.cluster.schedules import resource as schedules
from trimtab.workflow.core import naming
from trimtab.workflow.core.records import RunState, Summary
from trimtab.workflow.spec.diagnostics import Diagnostics
from trimtab.yaml_nodes import Scalar

# The annotation that says who submitted a run.
USER = "trimtab.dev/user"
_STATES: dict[str, RunState] = {"Succeeded": "succeeded", "Failed": "failed", "Cancelled": "cancelled"}


def newest_first(cluster: Connection) -> list[Workflow]:
    found = cluster.list(KIND, cluster.namespace)
    # Creation times are whole seconds.
    found.sort(
        key=lambda run: (run["metadata"]["creationTimestamp"], int(run["metadata"]["resourceVersion"]))
    )
    return [Workflow.from_object(run) for run in reversed(found)]


def summaries(cluster: Connection) -> list[Summary]:
    return list(map(summary, newest_first(cluster)))


def summary(run: Workflow) -> Summary:
    status, started = run.status, run.created.timestamp() if run.created else 0.0
    own_name = _name_in(run.spec.workflow)
    stored_name = run.annotations.get(names.WORKFLOW_NAME) or own_name or run.labels.get(schedules.LABEL)
    # Anybody may edit an annotation.
    earlier = run.annotations.get(names.EARLIER_SECONDS, "")
    timed_from = started - (int(earlier) if re.fullmatch("[0-9]{1,9}", earlier) else 0)
    # Release 0.1.0 recorded no types, no paths into maps, and no sign that it had left a result out.
    is_untyped = status and status.counts and status.non_string_results is None
    return Summary(
        run=run.name,
        workflow=stored_name or naming.workflow_of(origin_of(run).run),
        file=Path(run.annotations.get(names.WORKFLOW_FILE, "")).name,
        started=started,
        state=_STATES.get(status.phase, "running") if status else "running",
        seconds=status.finished_at.timestamp() - timed_from if status and status.finished_at else None,
        timed_from=timed_from,
        given=run.spec.params,
        params=run_params.of(run.spec),
        only=run.spec.only,
        store=run.spec.store,
        resumes=run.spec.resumes.run if run.spec.resumes else None,
        tags=tags.of(run.labels),
        user=run.annotations.get(USER),
        counts=status.counts if status else {},
        results=status.results if status else {},
        non_strings=status.non_string_results if status else None,
        more_results=bool(is_untyped or (status and status.more_results)),
        matrix_results=bool(status and status.matrix_results),
    )


def is_of(run: Summary, workflow: str) -> bool:
    """A run with no name annotation is matched by the slug at the start of its own name."""
    return run.workflow == workflow or (not run.file and run.workflow == naming.slug(workflow))


@functools.lru_cache(maxsize=64)
def _name_in(text: str) -> str | None:
    try:
        name = Diagnostics("spec.workflow").parse_root(text).items.get("name")
    except UserError:
        return None
    return name.text.strip() if isinstance(name, Scalar) and not name.is_null else None
