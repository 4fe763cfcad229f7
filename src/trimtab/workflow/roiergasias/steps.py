"""Carries out a Roiergasias task's steps, except for starting its programs."""

import os
import re
from collections.abc import Callable, Iterator

from trimtab.workflow.spec.model import Task


def command_lines(
    task: Task, environment: dict[str, str], output: Callable[[bytes], None], warn: Callable[[str], None]
) -> Iterator[tuple[list[str], str]]:
    """Yields each line to execute, as words and as text. It prints and sets `environment` on the way."""

    def look_up(mention: re.Match[str]) -> str:
        if mention[1] not in environment:
            warn(f"warning: {mention[0]} is not set, so it is empty")
        return environment.get(mention[1], "")

    def fill(text: str) -> str:
        return re.sub(r"\{\{env:([^{}]+)\}\}", look_up, text)

    for step in task.steps:
        environment |= {name: fill(text) for name, text in step.variables.items()}
        for line in map(fill, step.lines):
            if step.kind == "print":
                output(os.fsencode(f"{line}\n"))
            elif words := [word for word in line.split(" ") if word]:
                yield words, line
