"""Works out a run's params from its `Workflow`, without checking the tasks, for a list of many runs."""

import functools

from trimtab.errors import UserError
from trimtab.workflow.cluster.resource import WorkflowSpec
from trimtab.workflow.spec import param_defaults
from trimtab.workflow.spec.diagnostics import FLAGS, Diagnostics
from trimtab.workflow.spec.fields import Fields
from trimtab.workflow.spec.param_defaults import Default
from trimtab.workflow.spec.params import Overrides, Params

_NAME = "spec.workflow"


def of(spec: WorkflowSpec) -> dict[str, str]:
    """For a run whose params have a mistake, only those that it was given."""
    diagnostics = Diagnostics(_NAME)
    try:
        params = Params(diagnostics, _defaults(spec.workflow, tuple(spec.param_files.items())), FLAGS)
        params.resolve(Overrides(flags=spec.params), to_run=False)
        diagnostics.raise_errors()
    except UserError:
        return spec.params
    return params.known


@functools.lru_cache(maxsize=64)
def _defaults(text: str, files: tuple[tuple[str, str], ...]) -> dict[str, Default]:
    diagnostics = Diagnostics(_NAME)
    node = diagnostics.parse_root(text).items.get("params")
    return param_defaults.read(Fields(diagnostics), node, dict(files))[0]
