"""Notices that a task failed because it opened a debugger, which finds no terminal in a run."""

import shlex

from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.core.task_attempt import Part

_PROMPTS = (b"(Pdb) ", b"(Pdb++) ", b"ipdb> ")
_LONGEST = max(map(len, _PROMPTS))


class DebuggerWatch:
    def __init__(self) -> None:
        self._tail, self._prompted = b"", False

    def feed(self, output: bytes) -> None:
        # A prompt may be cut between two reads.
        text = self._tail + output
        self._prompted = self._prompted or (b"db" in text and any(prompt in text for prompt in _PROMPTS))
        self._tail = text[-_LONGEST:]

    def explain(self, outcome: TaskOutcome, part: Part, *, is_pod: bool) -> None:
        if self._prompted and outcome.state == "failed":
            command = shlex.join(["trimtab", "debug", part.run, part.name, *["--cluster"] * is_pod])
            outcome.reason = f"{outcome.reason} at a breakpoint(), which needs a terminal. Use: {command}"
