"""Stands in for the `roiergasias` program in a pod."""

import argparse
import signal
import sys
from pathlib import Path

from trimtab.errors import UserError
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.pod import environment
from trimtab.workflow.pod.console import Console
from trimtab.workflow.runner import commands
from trimtab.workflow.runner.context import Stop
from trimtab.workflow.runner.execution import execute
from trimtab.workflow.runner.masking import Masker
from trimtab.workflow.spec import loading


def main() -> int:
    parser = argparse.ArgumentParser(prog="roiergasias")
    parser.add_argument("command", choices=["run", "validate"])
    parser.add_argument("-f", "--file", type=Path, required=True)
    parser.add_argument("-d", "--debug", action="store_true")
    arguments, stop, console = parser.parse_args(), Stop(), Console(None)
    signal.signal(signal.SIGTERM, lambda *_: setattr(stop, "asked", True))
    try:
        workflow = loading.load(arguments.file)
    except UserError as error:
        print(error, file=sys.stderr)
        return error._exit_code
    for task in workflow.tasks.values() if arguments.command == "run" else ():
        part = Part(run="", scheduled_time="", name=task.name, task=task, attempt=1)
        steps = commands.steps(part, environment.of_image(), console)
        outcome = execute(task, steps, "\0", Masker(()), console, stop)
        if outcome.state != "succeeded":
            print(f"{task.name}: {outcome.reason or outcome.state}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
