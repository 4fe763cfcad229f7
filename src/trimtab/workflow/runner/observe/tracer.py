"""The process that answers the system calls of a task's commands, and has its spawner start them.

It is a process of its own so that a busy or paused runner does not hold the task up, and so that a task can
still save its checkpoint after the runner is killed. It serves one attempt after another.
"""

import contextlib
import errno
import fcntl
import gc
import os
import select
import signal
import time

from trimtab.workflow.runner.observe import events, seccomp, spawner
from trimtab.workflow.runner.observe.calls import Calls, NeedsSetuid
from trimtab.workflow.runner.observe.channel import Channel
from trimtab.workflow.runner.observe.recorder import Recorder

# The runner gets events in batches, so that it can hash what the task reads while the task goes on.
_BATCH = 500
# A task that starts to save its checkpoint waits this long at most for the runner to note what it has read.
_NOTE_SECONDS = 2.0
# The pause between two such notes is this many times what the last one took, which bounds their cost.
_NOTE_SPACING = 50
_EMPTY = bytes(seccomp.NOTIFICATION.size)
_Prefixes = tuple[bytes, ...]


class Tracer:
    def __init__(self, runner: Channel) -> None:
        self._runner: Channel | None = runner
        self._filter, self._memory = seccomp.Filter(), seccomp.Memory()
        self._poll = select.poll()
        self._spawner, theirs = Channel.pair()
        self._spawner_id = os.fork()
        if not self._spawner_id:
            try:
                runner.close()
                self._spawner.close()
                spawner.serve(theirs, self._filter)
            finally:
                os._exit(0)
        theirs.close()
        self._setuid_is_off = False
        # The program that the spawner is about to run, and whether none of the task's processes is left.
        self._program: bytes | None = None
        self._is_idle = self._was_idle = True
        self._begin((), (), ())

    def _begin(self, ignored: _Prefixes, system: _Prefixes, checkpoints: _Prefixes) -> None:
        self._recorder = Recorder(ignored, system, checkpoints)
        self._calls = Calls(self._recorder, self._memory, self._setuid_is_off)
        decoders = self._calls.decoders()
        self._decoders = {n: decoders[name] for n, name in self._filter.names.items()}
        self._next_note = 0.0

    def serve(self) -> None:
        assert self._runner
        seccomp.adopt_orphans()
        # The task's calls would fail without the tracer, so only KILL ends it early.
        woken = spawner.wake_on_children()
        match self._spawner.receive():
            case ("listening", setuid_is_off, listener):
                self._setuid_is_off = setuid_is_off
            case refusal:
                return self._refuse(refusal)
        # An older kernel is only slower.
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, seccomp.SET_FLAGS, seccomp.SYNC_WAKE_UP)
        # In this order, so that an attempt has begun before its first call is answered.
        for descriptor in (self._runner.fileno(), self._spawner.fileno(), woken, listener):
            self._poll.register(descriptor, select.POLLIN)
        poll = self._poll.poll
        while True:
            due = self._recorder.saved and self._recorder.has_news
            descriptor, happened = (poll(100 if due else None) or [(-1, 0)])[0]
            if descriptor == listener and happened & select.POLLIN:
                self._answer(listener)
            elif descriptor == listener:
                return None  # The last process under the filter has gone.
            elif descriptor == woken:
                os.read(woken, 4096)
                _reap_orphans()
            elif self._runner and descriptor == self._runner.fileno():
                self._hear_runner()
            elif self._runner and descriptor == self._spawner.fileno():
                self._hear_spawner()
            elif due:
                self._note_checkpoint()

    def _refuse(self, refusal: tuple[object, ...]) -> None:
        assert self._runner
        while message := self._runner.receive():
            if message[0] == "start":
                os.close(message[-1])
                self._tell(*refusal or ("refused", errno.ECHILD))
            elif message[0] == "end":
                self._tell("ended", [], True)

    def _answer(self, listener: int) -> None:
        try:
            notification = fcntl.ioctl(listener, seccomp.RECEIVE, _EMPTY)
        except OSError:
            return  # A signal came first.
        token, thread, number, architecture, a, b, c, d, e = seccomp.NOTIFICATION.unpack(notification)
        recorder = self._recorder
        try:
            if architecture != self._filter.architecture:
                recorder.tell(events.UNSEEN, b"it runs a program for another architecture")
            elif self._program and self._is_spawners_child(thread):
                # In a pod its memory is closed until the exec, as the runner's is.
                program, self._program = self._program, None
                self._calls.run(thread, program)
            elif thread != self._spawner_id and not self._calls.has_own_view:
                self._decoders[number](thread, a, b, c, d, e)
        except NeedsSetuid as needs:
            # At once, so that the script does not go on to its next line.
            self._tell("setuid", needs.args[0])
            with contextlib.suppress(OSError):
                os.killpg(os.getpgid(thread), signal.SIGKILL)
            return
        except OSError as error:
            # Other errors mean that the call itself is about to fail, or that its process has gone.
            if error.errno in (errno.EPERM, errno.ENOSYS) or _is_closed_process(error):
                recorder.tell(events.UNSEEN, b"one of its processes may not be inspected")
        except Exception as error:
            # The task must not depend on our having foreseen every call.
            recorder.tell(events.UNSEEN, f"trimtab failed to read one of its calls ({error!a})".encode())
        if recorder.saved and recorder.has_news:
            self._note_checkpoint()
        try:  # noqa: SIM105
            fcntl.ioctl(listener, seccomp.SEND, seccomp.RESPONSE.pack(token, 0, 0, seccomp.CONTINUE))
        except OSError:
            pass  # Its process was killed.
        if len(recorder.events) >= _BATCH:
            self._tell("used", recorder.take())
        return

    def _is_spawners_child(self, thread: int) -> bool:
        """An earlier command may have left processes that make calls at the same time."""
        if thread == self._spawner_id or self._was_idle:
            return thread != self._spawner_id
        with open(f"/proc/{thread}/stat", "rb") as file:
            parent, _, session = map(int, file.read().rpartition(b")")[2].split()[1:4])
        return (parent, session) == (self._spawner_id, thread) and not self._recorder.has_run(thread)

    def _note_checkpoint(self) -> None:
        began = time.monotonic()
        if began >= self._next_note:
            self._tell("saving", self._recorder.report(last=False))
            if self._runner and select.select([self._runner], [], [], _NOTE_SECONDS)[0]:
                self._hear_runner()
            self._next_note = began + _NOTE_SPACING * (time.monotonic() - began)

    def _tell(self, *message: object) -> None:
        if self._runner:
            with contextlib.suppress(ConnectionError):
                self._runner.send(*message)

    def _hear_runner(self) -> None:
        assert self._runner
        match self._runner.receive():
            case ("begin", ignored, system, checkpoints):
                self._begin(ignored, system, checkpoints)
            case ("start", command, environment, output):
                self._program, self._was_idle, self._is_idle = (
                    os.path.join(*command[:2]),
                    self._is_idle,
                    False,
                )
                with contextlib.suppress(ConnectionError):
                    self._spawner.send(command, environment, descriptor=output)
                os.close(output)
            case ("end",):
                self._tell("ended", self._recorder.report(last=True), not self._is_idle)
            case ():
                self._retire()

    def _hear_spawner(self) -> None:
        match self._spawner.receive():
            case ("reaped", code, is_idle):
                self._is_idle = is_idle
                if code is not None:
                    self._tell("exited", code)
            case ():
                self._retire()
            case started_or_failed:
                self._program = None
                self._tell(*started_or_failed)

    def _retire(self) -> None:
        """From now on it only lets calls through, for as long as any process of the task is left."""
        assert self._runner
        for channel in (self._runner, self._spawner):
            self._poll.unregister(channel.fileno())
            channel.close()
        self._runner, self._program, self._setuid_is_off = None, None, False
        self._begin((), (), ())
        self._calls.has_own_view = True


def _reap_orphans() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _is_closed_process(error: OSError) -> bool:
    return error.errno == errno.EACCES and os.fsdecode(error.filename or "").startswith("/proc/")


def main(descriptor: int) -> None:
    # Its millions of tuples form no cycles, and walking them would hold the task up.
    gc.set_threshold(200_000)
    Tracer(Channel.inherited(descriptor)).serve()
