"""Separates the task's environment, which is the image's, from the runner's own."""

import functools
import os
import pwd
from pathlib import Path

from trimtab.workflow.pod import task_spec

_HIDDEN = "TRIMTAB_HIDDEN_"


@functools.cache
def _at_start() -> bytes:
    """Read once, because the runner loses access to this file when it loads the store's keys."""
    return Path("/proc/self/environ").read_bytes()


def of_image() -> dict[str, str]:
    # Python may have changed its own copy, as it does LC_CTYPE.
    pairs = (os.fsdecode(pair).partition("=") for pair in _at_start().split(b"\0"))
    given = {name: value for name, equals, value in pairs if equals}
    added = {*given.get("TRIMTAB_ADDED", "").split(), "_", "SHLVL", "OLDPWD"}
    own = {
        name: value for name, value in given.items() if name not in added and not name.startswith("TRIMTAB_")
    }
    hidden = {name.removeprefix(_HIDDEN): value for name, value in given.items() if name.startswith(_HIDDEN)}
    return own | hidden


def for_task(base: str) -> dict[str, str]:
    own = of_image()
    # Under an unknown user, or a read-only root, tools still need somewhere to write.
    for name, usual in (("HOME", "/"), ("TMPDIR", "/tmp")):
        if not os.access(own.get(name, usual), os.W_OK):
            own[name] = f"{base}/{task_spec.WORK}/{name.lower()}"
            os.makedirs(own[name], exist_ok=True)
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        own.setdefault("USER", "trimtab")
    return own
