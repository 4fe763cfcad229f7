"""Prefixes for a command, under which one system call fails as it does on a system without it."""

import os
import sys

_PROGRAM = """
import ctypes, os, struct, sys
number = int(sys.argv.pop(1))
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert not libc.prctl(38, 1, 0, 0, 0)
assert not libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


def _without(on_x86_64, on_arm64):
    number = on_x86_64 if os.uname().machine == "x86_64" else on_arm64
    return (sys.executable, "-c", _PROGRAM, str(number)) if sys.platform == "linux" else ()


NO_SECCOMP, NO_PROCESS_VM_READV = _without(317, 277), _without(310, 270)
