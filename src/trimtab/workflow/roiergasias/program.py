"""The `roiergasias` command line, for pods whose manifest runs that program."""

import argparse
import signal
import sys

from trimtab.errors import UserError
from trimtab.workflow.roiergasias import parser
from trimtab.workflow.runner import commands
from trimtab.workflow.runner.context import Listener, Stop
from trimtab.workflow.runner.execution import execute
from trimtab.workflow.runner.masking import Masker
from trimtab.yaml_nodes import read_file


def main(environment: dict[str, str], console: Listener) -> int:
    flags = argparse.ArgumentParser(prog="roiergasias")
    flags.add_argument("command", choices=["run", "validate"])
    flags.add_argument("-f", "--file", required=True)
    flags.add_argument("-d", "--debug", action="store_true")
    arguments, stop = flags.parse_args(), Stop()
    signal.signal(signal.SIGTERM, lambda *_: setattr(stop, "asked", True))
    try:
        tasks = parser.parse(read_file(arguments.file), arguments.file)
    except UserError as error:
        print(error, file=sys.stderr)
        return 2
    for task in tasks if arguments.command == "run" else ():
        steps = commands.steps(task, dict(environment), console)
        outcome = execute(task, steps, "\0", Masker(()), console, stop)
        if outcome.state != "succeeded":
            print(f"{task.name}: {outcome.reason or outcome.state}", file=sys.stderr)
            return 1
    return 0
