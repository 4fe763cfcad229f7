"""Which run a command means when it names none. A namespace also holds other people's runs."""

from collections.abc import Iterator
from pathlib import Path

from trimtab.errors import UserError
from trimtab.workflow.cluster.client import runs
from trimtab.workflow.cluster.client.connection import Connection
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.diagnostics import quote

_MOST_NAMED = 10


def choose(cluster: Connection, folder: Path, purpose: str) -> str:
    """Among the runs of the folder's workflows, the only one that fits `purpose`, or else the newest."""
    own = dict(_workflows_in(folder))
    known = [
        summary
        for run in runs.newest_first(cluster)
        for summary in [runs.summary(run)]
        if not own or run.spec.workflow in own.values() or any(runs.is_of(summary, name) for name in own)
    ]
    if not known:
        whose = f" of {' or '.join(map(quote, sorted(own)))}" if own else ""
        fix = ' For another workflow\'s, name one from "trimtab runs --cluster".' if own else ""
        raise UserError(f"there are no runs{whose} in the namespace {cluster.namespace}.{fix}")
    running = [run for run in known if run.state == "running"]
    waiting = [run for run in running if "waiting" in run.counts]
    fitting = {"cancel": running, "approve": waiting}.get(purpose, [])
    if len(fitting) > 1:
        listed = ", ".join(run.run for run in fitting[:_MOST_NAMED])
        raise UserError(f"that could mean {len(fitting)} runs. Name one: {listed}.")
    return (fitting or known)[0].run


def _workflows_in(folder: Path) -> Iterator[tuple[str, str | None]]:
    """Each workflow's name and text. The text identifies hand-written runs, which store no name."""
    for file in (*folder.glob("*.yaml"), *folder.glob("*.yml")):
        try:
            text = loading.read(file)
            yield loading.parse(text, file, to_run=False).name, text
        except UserError:
            # A broken workflow.yaml must not make everybody's runs candidates.
            if file.stem == "workflow":
                yield folder.resolve().name, None
