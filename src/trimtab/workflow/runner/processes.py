"""Runs an attempt's commands, passes on their output, and leaves none of their processes behind."""

import os
import select
import subprocess
import time
from collections.abc import Callable
from typing import Protocol, Self

from trimtab.workflow.runner import pausing
from trimtab.workflow.runner.commands import Command
from trimtab.workflow.runner.context import Stop, Stopped
from trimtab.workflow.runner.observe.session import TraceSession
from trimtab.workflow.runner.process_tree import ProcessTree, has_members
from trimtab.workflow.runner.resources import ResourceMeter
from trimtab.workflow.spec import values

_TICK = 0.05
# A child such as `tee` may still be writing when its shell ends. After this time it is killed.
_EXIT_WAIT = 0.5
_LEFTOVER_GRACE = 2.0


class TimedOut(Exception):
    pass


class Observed(Protocol):
    session: TraceSession | None

    def tick(self) -> None: ...


class Processes:
    """All commands share one pipe, so a server that one starts can keep running for the next."""

    def __init__(
        self,
        marker: str,
        timeout: float | None,
        grace: float,
        stop: Stop,
        output: Callable[[bytes], None],
        signalling: Callable[[], None],
        observed: Observed | None,
        tick: Callable[[], None],
    ) -> None:
        """`marker` is the attempt's $TRIMTAB_RESULTS, which identifies a process that left its session."""
        self._grace, self._stop, self._output = grace, stop, output
        self._deadline = pausing.now() + (timeout or float("inf"))
        self._sessions: list[int] = []
        self._tree = ProcessTree(self._sessions, values.RESULTS, marker)
        self.meter, self._tick = ResourceMeter(self._tree), tick
        self._signalling, self._observed, self._session = signalling, observed, observed and observed.session
        self._leader: subprocess.Popen[bytes] | TraceSession | None = None
        self._reader, writer = os.pipe()
        self._writer: int | None = writer
        self._poll = select.poll()
        self._poll.register(self._reader, select.POLLIN)
        if self._session:
            self._poll.register(self._session.fileno(), select.POLLIN)
        self._open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            self._close_writer()
            if error and self._sessions:
                self._end_all(self._grace)
            elif not self._wait(self._all_ended, _EXIT_WAIT):
                self._end_all(min(self._grace, _LEFTOVER_GRACE))
        finally:
            os.close(self._reader)
            for cost in self._session.costs if self._session else ():
                self.meter.add(*cost)
            self._sessions.clear()  # Their ids may be reused, and a pause must not signal those.

    @property
    def exit_code(self) -> int | None:
        """The last command's. It is negative for a signal."""
        return self._leader.returncode if self._leader else None

    def start(self, command: Command) -> int:
        self._raise_if_interrupted()
        with pausing.starting(self._tree):
            return self._start(command)

    def _start(self, command: Command) -> int:
        # Forget empty sessions, because the system may reuse their ids for other processes.
        self._sessions[:] = filter(has_members, self._sessions)
        assert self._writer
        if self._session:
            folder = command.folder or os.getcwd()
            self._session.start(command.words, folder, command.environment, self._writer)
        self._leader = self._session or subprocess.Popen(
            command.words,
            cwd=command.folder,
            env=command.environment,
            stdin=subprocess.DEVNULL,
            stdout=self._writer,
            stderr=self._writer,
            start_new_session=True,
        )
        self._sessions.append(self._leader.pid)
        if command.last:
            self._close_writer()
        return self._leader.pid

    def wait(self) -> int:
        assert self._leader
        while not self._wait(self._leader_ended, _TICK):
            self._raise_if_interrupted()
            self._tick()
            self.meter.tick()
        self._drain()
        if self._session:
            self._session.check()
        return self._leader.returncode or 0

    def _raise_if_interrupted(self) -> None:
        if self._stop.asked:
            raise Stopped
        if pausing.now() > self._deadline:
            raise TimedOut
        if self._session:
            self._session.check()
        if self._observed and self._leader:
            self._observed.tick()

    def _close_writer(self) -> None:
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None

    def _leader_ended(self) -> bool:
        if not isinstance(leader := self._leader, subprocess.Popen):
            return leader is None or leader.poll() is not None or leader.tracer_died
        if leader.returncode is None:
            try:
                pid, status, usage = os.wait4(leader.pid, os.WNOHANG)
            except ChildProcessError:
                # This process ignores SIGCHLD, so the system has reaped the child.
                return leader.poll() is not None
            if pid:
                leader.returncode = os.waitstatus_to_exitcode(status)
                self.meter.add_child(usage)
        return leader.returncode is not None

    def _all_ended(self) -> bool:
        return not self._open and not any(map(has_members, self._sessions))

    def _wait(self, until: Callable[[], bool], seconds: float) -> bool:
        """Passes on output until the condition holds or the time is up."""
        end, pause = pausing.now() + seconds, 0.0001
        while not until():
            left = end - pausing.now()
            if left <= 0:
                return False
            # No polling is needed if a tracer, or the closing of the pipe, will report the command's end.
            is_notified = (self._open and self._writer is None) or (
                self._session and not self._leader_ended()
            )
            if is_notified or self._open:
                self._read(min(left, _TICK if is_notified else pause))
            else:
                # Unlike poll, this can wait for less than a millisecond.
                time.sleep(min(pause, left))
                self._read(0)
            pause = min(pause * 2, _TICK)
        return True

    def _read(self, seconds: float) -> bool:
        ready = dict(self._poll.poll(seconds * 1000))
        if self._session and self._session.fileno() in ready:
            self._session.poll()
            if self._session.tracer_died:
                self._poll.unregister(self._session.fileno())
        if self._reader not in ready:
            return False
        if data := os.read(self._reader, 2**16):
            self._output(data)
        else:
            self._open = False
            self._poll.unregister(self._reader)
        return self._open

    def _drain(self) -> None:
        """Reads what is in the pipe, but does not keep up with a writer that never stops."""
        for _ in range(32):
            if not (self._open and self._read(0)):
                break

    def _end_all(self, grace: float) -> None:
        self._tree.terminate(self._signalling)
        end = pausing.now() + grace
        while pausing.now() < end and not self._stop.forced:
            if self._leader_ended() and not self._tree.members():
                break
            self._wait(lambda: False, _TICK)
        self._tree.kill(self._signalling)
        self._wait(self._leader_ended, 5)
        self._drain()
