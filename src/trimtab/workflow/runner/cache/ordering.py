"""Words the advice for a task that read another task's output without waiting for it."""

from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.spec import paths


def advice_on_order(unordered: dict[str, str], state: State) -> str | None:
    """`unordered` holds the outputs that it read of tasks that it does not wait for, with those tasks."""
    task, later = state.part.task, state.unread.comes_later
    if missing := [path for path, writer in unordered.items() if writer != task.name and not later(path)]:
        declared = [file.path for file in task.inputs or ()]
        line = paths.as_yaml_list([*declared, *(path.replace("$", "$$") for path in missing)])
        has_urls = any(file.url for file in task.inputs or ())
        fix = 'Add it to "inputs"' if has_urls else f"Give it this line: inputs: {line}"
        first = missing[0]
        return f"it read {listed([first])} without waiting for {unordered[first]}, which writes it. {fix}"
    for path, writer in unordered.items():
        who = "another of its instances" if writer == task.name else f"the later task {writer}"
        return f"it read {listed([path])}, which {who} writes"
    return None
