"""Makes the names and timestamps of runs, both local and on a cluster."""

import os
import re
import time

# No vowels, so no words. Kubernetes' `generateName` draws from these too.
_LETTERS = "bcdfghjklmnpqrstvwxz23456789"


def slug(workflow: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", workflow.lower())[:40].strip("-") or "run"


def new_run(workflow: str) -> str:
    return slug(workflow) + "-" + "".join(_LETTERS[byte % len(_LETTERS)] for byte in os.urandom(5))


def workflow_of(run: str) -> str:
    """For a run that stores no workflow name. Removes the random suffix, if the name has one."""
    return re.sub(f"-[{_LETTERS}]{{5}}$", "", run)


def user() -> str:
    """Who starts a run, as `user@host`."""
    import pwd

    try:
        name = os.environ.get("USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container may run as a user that has no name.
        name = str(os.getuid())
    return os.fsencode(f"{name}@{os.uname().nodename}").decode(errors="replace")


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
