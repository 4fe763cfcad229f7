"""The seccomp filter that pauses a process at each system call that names a path, and reads that path."""

import ctypes
import errno
import os
import struct

from trimtab.workflow.runner.observe.events import UNWATCHED

# Each call's number on x86-64 and on arm64. The second lacks the older calls.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "openat": (257, 56),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "getdents64": (217, 61),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "readlinkat": (267, 78),
    "openat2": (437, 437),
    "execve": (59, 221),
    "execveat": (322, 281),
    "chdir": (80, 49),
    "fchdir": (81, 50),
    "truncate": (76, 45),
    "mkdirat": (258, 34),
    "unlinkat": (263, 35),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "linkat": (265, 37),
    "symlinkat": (266, 36),
    "fchmodat": (268, 53),
    "connect": (42, 203),
    "bind": (49, 200),
    "io_uring_setup": (425, 425),
    "open_by_handle_at": (304, 265),
    "chroot": (161, 51),
    "pivot_root": (155, 41),
    "mount": (165, 40),
    "setns": (308, 268),
    "open": (2, None),
    "creat": (85, None),
    "stat": (4, None),
    "lstat": (6, None),
    "access": (21, None),
    "readlink": (89, None),
    "getdents": (78, None),
    "mkdir": (83, None),
    "rmdir": (84, None),
    "unlink": (87, None),
    "rename": (82, None),
    "link": (86, None),
    "symlink": (88, None),
    "chmod": (90, None),
}
# The column in _NUMBERS, the kernel's name for the architecture, and the number of the seccomp call.
MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
# With this flag in the argument at this position, the call is an fstat, which names no path.
_EMPTY_PATH, _FLAGS_AT = 0x1000, {"newfstatat": 3, "statx": 2}

RECEIVE, SEND, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
# The id, the thread, the call's number, its architecture, and its first five arguments.
NOTIFICATION = struct.Struct("QI4xiI8x5Q8x")
RESPONSE, CONTINUE = struct.Struct("QqiI"), 1
# Hands the processor straight from the task to the tracer and back. Linux has it from 6.6.
SYNC_WAKE_UP = 1

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_NO_NEW_PRIVS, _SET_CHILD_SUBREAPER = 38, 36
# Without SPEC_ALLOW, kernels before 5.16 slow the task down with a defence that sandboxes need.
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32

_libc = ctypes.CDLL(None, use_errno=True)


class SeccompFilter:
    def __init__(self) -> None:
        column, self.architecture, self._call = MACHINES[os.uname().machine]
        self.names = {n: name for name, numbers in _NUMBERS.items() if (n := numbers[column]) is not None}
        # A call of another architecture has other numbers, so all of those go to the tracer.
        program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, self.architecture), (_RETURN, 0, 0, _NOTIFY)]
        program.append((_LOAD, 0, 0, 0))
        for number, name in self.names.items():
            body = [(_RETURN, 0, 0, _NOTIFY)]
            if name in _FLAGS_AT:
                flags = (_LOAD, 0, 0, 16 + 8 * _FLAGS_AT[name])
                body = [flags, (_IF_ANY_BIT, 0, 1, _EMPTY_PATH), (_RETURN, 0, 0, _ALLOW), *body]
                body = [(_LOAD, 0, 0, 16), (_IF_EQUAL, 0, 1, UNWATCHED), (_RETURN, 0, 0, _ALLOW), *body]
            program += [(_IF_EQUAL, 0, len(body), number), *body]
        program.append((_RETURN, 0, 0, _ALLOW))
        self._code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        self._program = struct.pack("HP", len(program), ctypes.addressof(self._code))

    def install(self) -> tuple[int, bool]:
        """Filters this thread and its children. Returns the listener, and whether setuid stopped working."""
        try:
            return self._listen(), False
        except PermissionError:
            worked = not _libc.prctl(_SET_NO_NEW_PRIVS + 1, 0, 0, 0, 0)
            _libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            return self._listen(), worked

    def _listen(self) -> int:
        # WAIT_KILLABLE, from Linux 5.19, keeps a signal from interrupting a call that is being looked at.
        for flags in (_WAIT_KILLABLE, 0):
            listener: int = _libc.syscall(self._call, 1, _NEW_LISTENER | _SPEC_ALLOW | flags, self._program)
            if listener >= 0:
                return listener
            if ctypes.get_errno() != errno.EINVAL:
                break
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def adopt_orphans() -> None:
    """Keeps orphans as descendants, since many systems let a process read only its descendants' memory."""
    _libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class ProcessMemory:
    """Reads from other processes."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(4097)
        self._ours = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), 4096)
        self._theirs = (ctypes.c_size_t * 2)()
        self._read = _libc.process_vm_readv
        # The default profile of some container runtimes refuses that call. /proc is slower, and allowed.
        self._by_proc = self._read(os.getpid(), self._ours, 1, self._ours, 1, 0) < 0

    def read(self, thread: int, address: int, size: int) -> bytes:
        if self._by_proc:
            descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
            try:
                return os.pread(descriptor, size, address & (2**63 - 1))
            finally:
                os.close(descriptor)
        self._theirs[0], self._theirs[1] = address, size
        count = self._read(thread, self._ours, 1, self._theirs, 1, 0)
        if count < 0:
            raise OSError(ctypes.get_errno(), "cannot read its memory")
        return ctypes.string_at(self._buffer, count)

    def text(self, thread: int, address: int) -> bytes:
        """The C string at the address. The read stops early where the next page is not mapped."""
        if self._by_proc:
            return self.read(thread, address, 4096).partition(b"\0")[0]
        theirs, buffer = self._theirs, self._buffer
        theirs[0], theirs[1] = address, 512
        if self._read(thread, self._ours, 1, theirs, 1, 0) == 512 and len(text := buffer.value) < 512:
            return text
        return self.read(thread, address, 4096).partition(b"\0")[0]
