"""A prefix for a command, under which the seccomp call fails as it does on a system without it."""

import sys

_PROGRAM = """
import ctypes, os, struct, sys
number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert not libc.prctl(38, 1, 0, 0, 0)
assert not libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""
NO_SECCOMP = (sys.executable, "-c", _PROGRAM) if sys.platform == "linux" else ()
