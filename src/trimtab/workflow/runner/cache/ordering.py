"""Gives the advice for a task that read another task's output without waiting for it."""

from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.spec import paths


def warning(trace: Trace, state: CurrentState) -> str | None:
    """For a task that failed or is never cached. It is only about opened outputs that `inputs` could name."""
    inside = state.full("")
    read = (path for path, how in trace.uses.items() if how & events.READ and not how & events.CHANGES)
    found = (state.unread.unordered_writer(p.removeprefix(inside)) for p in read if p.startswith(inside))
    return _missing_inputs(dict(filter(None, found)), state)


def advice(unordered: dict[str, str], state: CurrentState) -> str:
    """`unordered` holds the outputs that the task read without waiting for them, with their tasks."""
    path, writer = next(iter(unordered.items()))
    who = "another of its instances" if writer == state.part.task.name else f"the later task {writer}"
    return _missing_inputs(unordered, state) or f"it read {listed([path])}, which {who} writes"


def _missing_inputs(unordered: dict[str, str], state: CurrentState) -> str | None:
    task, later = state.part.task, state.unread.comes_later
    if missing := [path for path, writer in unordered.items() if writer != task.name and not later(path)]:
        declared = [file.path for file in task.inputs or ()]
        line = paths.as_yaml_list([*declared, *(path.replace("$", "$$") for path in missing)])
        has_urls = any(file.url for file in task.inputs or ())
        fix = 'Add it to "inputs"' if has_urls else f"Give it this line: inputs: {line}"
        first = missing[0]
        return f"it read {listed([first])} without waiting for {unordered[first]}, which writes it. {fix}"
    return None
