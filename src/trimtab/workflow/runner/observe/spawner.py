"""The tracer's child that runs under the seccomp filter, starts each command, and reaps its processes.

To install a filter for each command would cost as much as a short task does.
"""

import os
import resource
import select
import signal
import subprocess

from trimtab.workflow.runner.observe import seccomp
from trimtab.workflow.runner.observe.channel import Channel


def serve(tracer: Channel, watched: seccomp.SeccompFilter) -> None:
    seccomp.adopt_orphans()
    woken = wake_on_children()
    try:
        listener, setuid_is_off = watched.install()
    except OSError as error:
        return tracer.send("refused", error.errno)
    tracer.send("listening", setuid_is_off, descriptor=listener)
    os.close(listener)
    leader: subprocess.Popen[bytes] | None = None
    while True:
        ready = select.select([tracer.fileno(), woken], [], [])[0]
        if woken in ready:
            os.read(woken, 4096)
            _reap(tracer, leader)
        if tracer.fileno() in ready:
            if not (message := tracer.receive()):
                return None
            leader = _start(tracer, *message)


def wake_on_children() -> int:
    """A descriptor that can be read once a child has ended. From now on, TERM and INT do nothing."""
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    return woken


def _start(
    tracer: Channel, command: list[bytes], environment: dict[bytes, bytes], output: int
) -> "subprocess.Popen[bytes] | None":
    folder, program, *words = command
    try:
        os.chdir(folder)
        leader = subprocess.Popen(
            words,
            executable=program,
            env=environment,
            stdout=output,
            stderr=output,
            close_fds=False,
            start_new_session=True,
        )
    except OSError as error:
        tracer.send("failed", error.errno)
        return None
    finally:
        os.close(output)
    tracer.send("started", leader.pid)
    return leader


def _reap(tracer: Channel, leader: "subprocess.Popen[bytes] | None") -> None:
    code, is_idle, costs = None, False, []
    own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        while (ended := os.wait4(-1, os.WNOHANG))[0]:
            costs.append((ended[2].ru_utime + ended[2].ru_stime, ended[2].ru_maxrss, own_peak))
            if leader and leader.returncode is None and ended[0] == leader.pid:
                code = leader.returncode = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        is_idle = True
    if costs or is_idle:
        tracer.send("reaped", code, is_idle, costs)
