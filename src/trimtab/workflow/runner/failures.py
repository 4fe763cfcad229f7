"""Turns an error in the runner into the outcome of its attempt."""

import os

from trimtab.errors import UserError
from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.runner.context import RunContext, Stopped
from trimtab.workflow.runner.masking import Masker
from trimtab.workflow.spec.values import BadValue

FAILURES = (Stopped, BadValue, UserError, OSError)


def failure(error: Exception, context: RunContext) -> TaskOutcome:
    """The outcome of an attempt that raised one of FAILURES."""
    if isinstance(error, Stopped):
        return TaskOutcome(state="cancelled")
    reason = Masker(context.secrets.values()).hide(describe_failure(error, context.root))
    return TaskOutcome(state="failed", reason=printable(reason))


def after_success(scripts: TaskOutcome, error: Exception, context: RunContext) -> TaskOutcome:
    """For an error that came after the task's scripts had exited with 0."""
    ended = failure(error, context)
    return TaskOutcome(
        state=ended.state, reason=ended.reason, exit_code=0, seconds=scripts.seconds, miss=scripts.miss
    )


def describe_failure(error: Exception, root: str) -> str:
    if isinstance(error, OSError) and error.strerror:
        place = os.fsdecode(error.filename).removeprefix(f"{root}/") if error.filename else ""
        return f"{place}: {error.strerror}".removeprefix(": ")
    return str(error)


def printable(text: str) -> str:
    """A file's name need not be UTF-8, and a record must be."""
    return text.encode(errors="backslashreplace").decode()
