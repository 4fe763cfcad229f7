"""Tells the programs that gain rights when they start. Under a seccomp filter they mostly do not."""

import os
import stat

_CAP_SYS_ADMIN = 1 << 21


def are_gained_by(program: bytes | str) -> bool:
    found = os.stat(program)
    return stat.S_ISREG(found.st_mode) and bool(
        (found.st_mode & stat.S_ISUID and found.st_uid != os.geteuid())
        or (found.st_mode & stat.S_ISGID and found.st_gid != os.getegid())
        or (os.geteuid() and "security.capability" in os.listxattr(program))
    )


def would_be_lost(program: str) -> bool:
    """An administrator's filter leaves setuid working. With no_new_privs set, it does not work anyway."""
    try:
        if not are_gained_by(program):
            return False
        with open("/proc/self/status") as file:
            status = dict(line.split(":", 1) for line in file)
    except OSError:
        return False
    return not int(status["NoNewPrivs"]) and not int(status["CapEff"], 16) & _CAP_SYS_ADMIN
