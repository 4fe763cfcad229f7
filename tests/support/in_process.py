"""Runs a short command in the test's own process, which spares it Python's start and its imports."""

import contextlib
import os
import signal

from click.testing import CliRunner

from support.project import Result
from trimtab.cli.main import trimtab


def command(project, *words):
    """It must succeed. For a refusal or an exit code, use `project.trimtab`."""
    environment = dict.fromkeys(os.environ) | project.environment
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with contextlib.chdir(project.root):
            done = CliRunner(env=environment).invoke(trimtab, words, catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)
    result = Result(done.exit_code, done.stdout_bytes, done.stderr_bytes)
    assert result.code == 0, result
    return result
