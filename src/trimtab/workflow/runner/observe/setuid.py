"""Detects setuid and similar programs. Under a seccomp filter they usually gain no privileges."""

import os
import stat

_CAP_SYS_ADMIN = 1 << 21


def gains_privileges(program: bytes | str) -> bool:
    found = os.stat(program)
    return stat.S_ISREG(found.st_mode) and bool(
        (found.st_mode & stat.S_ISUID and found.st_uid != os.geteuid())
        or (found.st_mode & stat.S_ISGID and found.st_gid != os.getegid())
        or (os.geteuid() and "security.capability" in os.listxattr(program))
    )


def would_lose_privileges(program: str) -> bool:
    """False if we have CAP_SYS_ADMIN, which keeps setuid working, or if no_new_privs is already set."""
    try:
        if not gains_privileges(program):
            return False
        with open("/proc/self/status") as file:
            status = dict(line.split(":", 1) for line in file)
    except OSError:
        return False
    return not int(status["NoNewPrivs"]) and not int(status["CapEff"], 16) & _CAP_SYS_ADMIN
