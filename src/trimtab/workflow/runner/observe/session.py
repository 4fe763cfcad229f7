"""The runner's side of observing: starts an attempt's commands through a tracer, and reads its reports."""

import contextlib
import errno
import functools
import os
import select
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence

from trimtab.errors import UserError
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.runner.observe.tracers import Tracers


class Unobservable(Exception):
    """The attempt has to start again with no tracer. The text says why."""


class TracerDied(UserError):
    def __init__(self) -> None:
        super().__init__("trimtab's process that observes it was killed, so it could no longer open files")


class NeedsSetuid(Unobservable):
    def __init__(self, program: str) -> None:
        super().__init__(f"it runs {program}, which needs setuid")


class TraceSession:
    """One attempt's use of a tracer. Like Popen, it has the `pid` and `returncode` of its last command."""

    def __init__(
        self,
        tracers: Tracers,
        ignored: Iterable[str],
        system: Iterable[str],
        checkpoints: Iterable[str],
        on_saving: Callable[[], None],
        on_used: Callable[[list[str]], None],
        copies: Iterable[str] = (),
    ) -> None:
        """`on_saving` is called before the task writes below one of `checkpoints`."""
        self.tracers, self._on_saving, self._channel = tracers, on_saving, tracers.take()
        self._on_used = on_used
        self.fileno = self._channel.fileno
        self.trace = Trace()
        self.pid = 0
        self.returncode: int | None = None
        self.needs_setuid: NeedsSetuid | None = None
        # For each process that has ended, the arguments of `ResourceMeter.add`.
        self.costs: list[tuple[float, int, int]] = []
        # Whether the task has used a file that is named like TensorBoard's.
        self.used_event_file = False
        self._ready = select.poll()
        self._ready.register(self.fileno(), select.POLLIN)
        self.tracer_died = False
        # This goes with the first command, because each message costs the time to wake the tracer.
        self._prefixes: tuple[object, ...] = tuple(map(_prefixes, (ignored, system, checkpoints, copies)))
        # Whether the trace is complete, and no process of the task is left.
        self._is_idle = True

    def start(self, words: Sequence[str], folder: str, environment: Mapping[str, str], output: int) -> None:
        program = words[0] if "/" in words[0] else shutil.which(words[0], path=environment.get("PATH"))
        if program is None:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        self.returncode = None
        # As bytes, since the tracer may assume another encoding.
        encoded = dict(map(_encode, environment.items()))
        command = [os.fsencode(word) for word in (folder, program, *words)]
        self._send("start", self._prefixes, command, encoded, descriptor=output)
        self._prefixes, self._is_idle = (), False
        match self._await("started", "failed", "refused"):
            case ("started", int(pid)):
                self.pid = pid
            case ("failed", int(code)):
                self.returncode = 127
                raise OSError(code, os.strerror(code))
            case ("refused", code):
                self.returncode = 127
                watched = code == errno.EBUSY
                cause = "another program watches this one" if watched else "seccomp is not available"
                self.tracers.why_unavailable = f"reads cannot be observed, since {cause}"
                raise Unobservable(self.tracers.why_unavailable)
            case _:
                raise TracerDied

    def check(self) -> None:
        """Raises if the attempt cannot go on."""
        if self.needs_setuid or self.tracer_died:
            raise self.needs_setuid or TracerDied

    def poll(self) -> int | None:
        # A few at a time, so that a task which reads all the time can still be stopped.
        for _ in range(8):
            if self.tracer_died or not self._ready.poll(0):
                break
            self._receive()
        return self.returncode

    def ask_for_report(self) -> None:
        """The tracer otherwise reports only full batches. The answer comes through `on_used`."""
        self._send("report")

    def finish(self) -> None:
        """Completes the trace."""
        if not self._is_idle:
            self._send("end")
            self._await("ended")
        if self._is_idle and not self.tracer_died:
            self.tracers.give_back(self._channel)
        else:
            self._channel.close()

    def _send(self, *message: object, descriptor: int | None = None) -> None:
        with contextlib.suppress(ConnectionError):
            self._channel.send(*message, descriptor=descriptor)

    def _await(self, *kinds: str) -> tuple[object, ...]:
        while (message := self._receive()) and message[0] not in kinds:
            pass
        return message

    def _receive(self) -> tuple[object, ...]:
        match message := self._channel.receive():
            case ("exited", code, reported, is_idle, costs):
                self.returncode, self._is_idle = code, is_idle
                self.trace.add(reported)
                self.costs += costs
            case ("orphans ended", costs):
                self.costs += costs
            case ("tensorboard", reported):
                self.used_event_file = True
                self._on_used(self.trace.add(reported))
            case ("setuid", program):
                self.needs_setuid = NeedsSetuid(os.fsdecode(program))
            case ("used", reported):
                self._on_used(self.trace.add(reported))
            case ("saving", reported):
                self.trace.add(reported)
                try:
                    self._on_saving()
                finally:
                    self._send("noted")
            case ("ended", reported, is_idle):
                self._is_idle = is_idle
                self.trace.add(reported)
            case ():
                self.tracer_died = True
        return message


@functools.lru_cache(maxsize=1024)
def _encode(variable: tuple[str, str]) -> tuple[bytes, bytes]:
    return os.fsencode(variable[0]), os.fsencode(variable[1])


def _prefixes(folders: Iterable[str]) -> tuple[bytes, ...]:
    return tuple(os.fsencode(f"{folder}/") for folder in folders)
