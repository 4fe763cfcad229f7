"""`run --reload`: the operator in a process of its own, started again whenever its source changes."""

import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import click

from trimtab.errors import UserError
from trimtab.operator.runtime.loading import is_file, split_app

_RELOADER = "_TRIMTAB_RELOADER"  # The reloader's pid, in the operator's environment.
_STOP_SECONDS = 5  # Short, so that a reconcile that hangs does not delay a reload.


def run_reloading(app: str) -> None:
    import watchfiles

    folder, stopping = _source_folder(split_app(app)[0]), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    operator: subprocess.Popen[bytes] | None = None
    reported = False
    try:
        # Start the operator only once the watch is running, so that no edit is missed.
        for changes in watchfiles.watch(
            folder,
            watch_filter=watchfiles.PythonFilter(),
            stop_event=stopping,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if changes:
                click.echo(
                    f"{os.path.relpath(min(path for _, path in changes))} changed. Reloading.", err=True
                )
            if changes or operator is None:
                _stop(operator)
                operator, reported = _start(), False
            elif operator.poll() is not None and not reported:
                click.echo(f"The operator has stopped. Waiting for a change in {folder}.", err=True)
                reported = True
    finally:
        _stop(operator)


def _source_folder(source: str) -> Path:
    if is_file(source):
        return Path(source).absolute().parent
    sys.path.append(os.getcwd())
    package = source.partition(".")[0]
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if spec is None:
        raise UserError(f"{source}: no such file or module.")
    folders = spec.submodule_search_locations
    return Path(next(iter(folders))) if folders else Path(spec.origin or "").absolute().parent


def _start() -> subprocess.Popen[bytes]:
    arguments = [argument for argument in sys.orig_argv[1:] if argument != "--reload"]
    # -B: Python checks cached bytecode by size and whole seconds, so it could miss a quick edit. A new
    # session: otherwise Ctrl-C would reach the operator twice, and it would exit without draining.
    environment = {**os.environ, _RELOADER: str(os.getpid())}
    return subprocess.Popen([sys.executable, "-B", *arguments], env=environment, start_new_session=True)


def stop_with_reloader() -> None:
    """Stops the operator if its reloader dies, as after `kill -9`."""
    reloader = os.environ.pop(_RELOADER, "")

    def follow() -> None:
        while str(os.getppid()) == reloader:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if reloader:
        threading.Thread(target=follow, daemon=True).start()


def _stop(operator: subprocess.Popen[bytes] | None) -> None:
    if operator:
        operator.terminate()
        try:
            operator.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            operator.kill()
            operator.wait()
