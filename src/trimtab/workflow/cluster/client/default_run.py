"""Which run a command means when it names none. A namespace also holds other people's runs."""

from collections.abc import Callable, Iterator
from pathlib import Path

from trimtab import Client
from trimtab.errors import UserError
from trimtab.workflow.cluster.client import runs
from trimtab.workflow.cluster.resource import ENDED, Workflow
from trimtab.workflow.core import naming
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.diagnostics import quote

_MOST_NAMED = 10


def is_going(run: Workflow) -> bool:
    return run.status is None or run.status.phase not in ENDED


def is_waiting(run: Workflow) -> bool:
    return is_going(run) and run.status is not None and "waiting" in run.status.counts


async def default_run(client: Client, folder: Path, fits: Callable[[Workflow], bool] | None) -> Workflow:
    """Of the runs of the folder's workflows, the only one that `fits`, or else the newest."""
    known, own = await runs.runs(client), list(_workflows_in(folder))
    stems, texts = {stem for stem, _ in own}, {text for _, text in own}
    if own:
        known = [run for run in known if run.name.rpartition("-")[0] in stems or run.spec.workflow in texts]
    if not known:
        whose = f" of {' or '.join(map(quote, sorted(stems)))}" if own else ""
        fix = ' For another workflow\'s, name one from "trimtab runs --cluster".' if own else ""
        raise UserError(f"there are no runs{whose} in the namespace {client.namespace}.{fix}")
    fitting = list(filter(fits, known)) if fits else []
    if len(fitting) > 1:
        listed = ", ".join(run.name for run in fitting[:_MOST_NAMED])
        raise UserError(f"that could mean {len(fitting)} runs. Name one: {listed}.")
    return (fitting or known)[0]


def _workflows_in(folder: Path) -> Iterator[tuple[str, str | None]]:
    """How the names of each one's runs start; and its text, for runs that were given another name."""
    for file in (*folder.glob("*.yaml"), *folder.glob("*.yml")):
        try:
            text = loading.read(file)
            yield naming.slug(loading.parse(text, file, to_run=False).name), text
        except UserError:
            # A mistake in it must not widen the choice to everybody's runs.
            if file.stem == "workflow":
                yield naming.slug(folder.resolve().name), None
