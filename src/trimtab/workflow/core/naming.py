"""How a run and its start are written, here and on a cluster."""

import os
import re
import time


def slug(workflow: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", workflow.lower())[:40].strip("-") or "run"


def new_run(workflow: str) -> str:
    # No vowels, so no words.
    return slug(workflow) + "-" + "".join("bcdfghjklmnpqrstvwxz23456789"[byte % 28] for byte in os.urandom(5))


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
