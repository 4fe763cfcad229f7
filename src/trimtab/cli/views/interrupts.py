"""Turns Ctrl-C and other signals into requests to stop a run."""

import contextlib
import os
import signal
from collections import deque
from collections.abc import Callable

import click

from trimtab.workflow.core.events import StopRequest


class Interrupts:
    def __init__(self, *, on_cluster: bool) -> None:
        self._on_cluster, self._cancelled = on_cluster, False
        self._received: deque[int] = deque()
        self._handlers = contextlib.ExitStack()

    def catch(self) -> None:
        """Until this is called, a signal raises KeyboardInterrupt."""
        local = [signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP]
        for number in [signal.SIGINT, *([] if self._on_cluster else local)]:
            # Under nohup a hang-up is ignored, and must stay so.
            if number in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(number) != signal.SIG_IGN:
                before = signal.signal(number, lambda number, _: self._received.append(number))
                self._handlers.callback(signal.signal, number, before)

    def release(self) -> None:
        self._handlers.close()

    def take(self, clear_screen: Callable[[], None]) -> StopRequest | None:
        if not self._received:
            return None
        number = self._received.popleft()
        if number == signal.SIGTSTP:
            # A second Ctrl-Z must not pause the run again after `fg`.
            while number in self._received:
                self._received.remove(number)
            clear_screen()
            return "pause"
        if not self._on_cluster:
            return "interrupt" if number == signal.SIGINT else "cancel"
        if self._cancelled or not (os.isatty(0) and os.isatty(2)):
            return "detach"
        clear_screen()
        click.echo("\nDetach and leave it running, or cancel it? [D/c] ", nl=False, err=True)
        with contextlib.suppress(KeyboardInterrupt, EOFError):
            self._cancelled = click.getchar().lower().startswith("c")
        click.echo("\nCancelling. Press Ctrl-C again to stop waiting." * self._cancelled, err=True)
        return "cancel" if self._cancelled else "detach"
