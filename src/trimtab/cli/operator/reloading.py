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

_RELOADER = "_TRIMTAB_RELOADER"  # Holds its process id, in the operator that it starts.
_STOP_SECONDS = 5  # Someone who has just saved a mend is not waiting for a reconcile that hangs.


def run_reloading(app: str) -> None:
    import watchfiles

    folder, stopping = _source_folder(split_app(app)[0]), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    operator: subprocess.Popen[bytes] | None = None
    reported = False
    try:
        # The first start waits for the watch, so that no edit can fall between the two.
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
    # Bytecode is matched to its source by size and by whole seconds, so a quick edit could be missed.
    # With a session of its own, Ctrl-C reaches it once, from us: twice would mean "do not drain".
    environment = {**os.environ, _RELOADER: str(os.getpid())}
    return subprocess.Popen([sys.executable, "-B", *arguments], env=environment, start_new_session=True)


def stop_with_reloader() -> None:
    """After `kill -9` of the command, its operator must not go on acting unseen."""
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
