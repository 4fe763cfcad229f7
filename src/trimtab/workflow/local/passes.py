"""How long a run took before it was resumed."""

from trimtab.workflow.core.records import Summary
from trimtab.workflow.local.history import Moment, RunFolder


def earlier_seconds(folder: RunFolder, earlier: Summary | None) -> float:
    """Call it before the resume is recorded. The journal also has the passes that crashed."""
    if earlier is None:
        return 0.0
    total, last = 0.0, None
    for event in folder.events_since(0)[0]:
        if isinstance(event, Moment):
            # A moment that names the node begins a pass, so the time before it was a pause.
            if event.node is None and last is not None:
                total += event.at - last
            last = event.at
    return max(total, earlier.seconds or 0.0)
