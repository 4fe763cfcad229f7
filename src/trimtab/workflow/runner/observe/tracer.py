"""The process that starts a task's commands under the filter, and answers their system calls.

It is a process of its own so that a busy or paused runner does not hold the task up, and so that a task can
still save its checkpoint after the runner is killed. It serves one attempt after another.
"""

import _signal  # type: ignore[import-not-found]  # `signal` itself is slow to import.
import errno
import fcntl
import gc
import os
import select
import time

from trimtab.workflow.runner.observe import events, seccomp
from trimtab.workflow.runner.observe.calls import Calls, NeedsSetuid
from trimtab.workflow.runner.observe.channel import Channel
from trimtab.workflow.runner.observe.recorder import Recorder

# The runner gets events in batches, so that it can hash what the task reads while the task goes on.
_BATCH = 500
# A task that starts to save its checkpoint waits this long at most for the runner to note what it has read.
_NOTE_MILLISECONDS = 2000
# The pause between two such notes is this many times what the last one took, which bounds their cost.
_NOTE_SPACING = 50


class Tracer:
    def __init__(self, runner: Channel) -> None:
        self._runner: Channel | None = runner
        self._filter, self._memory = seccomp.Filter(), seccomp.Memory()
        self._poll = select.poll()
        self._listeners: set[int] = set()
        self._leader = 0
        # From a fork until its exec, the channel on which the child would report a failure.
        self._child: Channel | None = None
        self._begin((), ())

    def _begin(self, ignored: tuple[bytes, ...], checkpoints: tuple[bytes, ...]) -> None:
        self._recorder = Recorder(ignored, checkpoints)
        self._calls = Calls(self._recorder, self._memory)
        decoders = self._calls.decoders()
        self._decoders = {n: decoders[name] for n, name in self._filter.names.items()}
        self._next_note = 0.0

    def serve(self) -> None:
        assert self._runner
        seccomp.adopt_orphans()
        woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        # The task's calls would fail without the tracer, so only KILL ends it early.
        for number in (_signal.SIGCHLD, _signal.SIGTERM, _signal.SIGINT):
            _signal.signal(number, lambda *_: None)
        self._poll.register(woken, select.POLLIN)
        self._poll.register(self._runner.fileno(), select.POLLIN)
        poll, listeners = self._poll.poll, self._listeners
        while self._runner or listeners:
            due = self._recorder.saved and self._recorder.has_news
            for descriptor, happened in poll(100 if due else None):
                if descriptor in listeners:
                    self._answer(descriptor) if happened & select.POLLIN else self._drop(descriptor)
                elif descriptor == woken:
                    os.read(woken, 4096)
                    self._reap()
                elif self._child and descriptor == self._child.fileno():
                    self._hear_child()
                elif self._runner and descriptor == self._runner.fileno():
                    self._hear_runner()
                    # It may have opened or closed descriptors that the rest of this round names.
                    break
            if due:
                self._note_checkpoint()

    def _answer(self, listener: int) -> None:
        try:
            notification = fcntl.ioctl(listener, seccomp.RECEIVE, _EMPTY)
        except OSError:
            return None  # A signal came first.
        token, thread, number, architecture, a, b, c, d, e = seccomp.NOTIFICATION.unpack(notification)
        recorder = self._recorder
        try:
            if architecture != self._filter.architecture:
                recorder.tell(events.UNSEEN, b"it runs a program for another architecture")
            elif not (self._calls.has_own_view or (self._child and self._is_starting(thread))):
                self._decoders[number](thread, a, b, c, d, e)
        except NeedsSetuid as needs:
            # The call gets no answer, so the process waits until the runner ends it.
            return self._tell("setuid", needs.args[0])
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
        return None

    def _is_starting(self, thread: int) -> bool:
        """Whether the call is the child's own exec, which was recorded beforehand."""
        assert self._child
        return thread == self._leader and not select.select([self._child], [], [], 0)[0]

    def _drop(self, listener: int) -> None:
        self._listeners.remove(listener)
        self._poll.unregister(listener)
        os.close(listener)

    def _note_checkpoint(self) -> None:
        began = time.monotonic()
        if began >= self._next_note:
            self._tell("saving", self._recorder.report(last=False))
            if self._runner and select.select([self._runner], [], [], _NOTE_MILLISECONDS / 1000)[0]:
                self._hear_runner()
            self._next_note = began + _NOTE_SPACING * (time.monotonic() - began)

    def _tell(self, *message: object) -> None:
        try:
            if self._runner:
                self._runner.send(*message)
        except ConnectionError:
            pass

    def _hear_runner(self) -> None:
        assert self._runner
        match self._runner.receive():
            case ("begin", ignored, checkpoints):
                self._begin(ignored, checkpoints)
            case ("start", command, environment, output):
                self._start(command, environment, output)
            case ("end",):
                self._reap()
                for listener, happened in self._poll.poll(0):
                    if listener in self._listeners and not happened & select.POLLIN:
                        self._drop(listener)
                self._tell("ended", self._recorder.report(last=True), bool(self._listeners))
                self._begin((), ())
            case ():
                self._poll.unregister(self._runner.fileno())
                self._runner = None
                self._begin((b"/",), ())

    def _start(self, command: list[bytes], environment: dict[bytes, bytes], output: int) -> None:
        """The command is the folder to start in, the program, and its words."""
        ours, theirs = Channel.pair()
        if not (pid := os.fork()):
            self._become(theirs, command, environment, output)
        theirs.close()
        os.close(output)
        match ours.receive():
            case ("listening", setuid_is_off, listener):
                self._leader, self._child, self._calls.setuid_is_off = pid, ours, setuid_is_off
            case failure:
                ours.close()
                return self._tell(*failure or ("failed", errno.ECHILD))
        self._listeners.add(listener)
        for descriptor in (listener, ours.fileno()):
            self._poll.register(descriptor, select.POLLIN)
        try:  # noqa: SIM105
            fcntl.ioctl(listener, seccomp.SET_FLAGS, seccomp.SYNC_WAKE_UP)
        except OSError:
            pass  # An older kernel is only slower.
        try:
            self._calls.run(pid, os.path.join(*command[:2]))
        except NeedsSetuid as needs:
            self._tell("setuid", needs.args[0])
        except OSError:
            pass  # The exec fails too, and says why.

    def _hear_child(self) -> None:
        assert self._child
        self._poll.unregister(self._child.fileno())
        failure = self._child.receive()
        self._child.close()
        self._child = None
        self._tell(*failure or ("started", self._leader))
        self._leader = 0 if failure else self._leader

    def _become(self, parent: Channel, command: list[bytes], given: dict[bytes, bytes], output: int) -> None:
        (folder, program, *words), stage = command, "failed"
        try:
            _signal.set_wakeup_fd(-1)
            for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGTERM, _signal.SIGINT):
                _signal.signal(number, _signal.SIG_DFL)
            os.setsid()
            os.chdir(folder)
            os.dup2(output, 1)
            os.dup2(output, 2)
            stage = "refused"
            listener, setuid_is_off = self._filter.install()
            stage = "failed"
            parent.send("listening", setuid_is_off, descriptor=listener)
            os.execve(program, words, given)
        except OSError as error:
            parent.send(stage, error.errno)
        finally:
            os._exit(127)

    def _reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader and self._child:
                    self._hear_child()
                if ended[0] == self._leader:
                    self._tell("exited", os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            pass


_EMPTY = bytes(seccomp.NOTIFICATION.size)


def _is_closed_process(error: OSError) -> bool:
    return error.errno == errno.EACCES and os.fsdecode(error.filename or "").startswith("/proc/")


def main(descriptor: int) -> None:
    # Its millions of tuples form no cycles, and walking them would hold the task up.
    gc.set_threshold(200_000)
    Tracer(Channel.inherited(descriptor)).serve()
