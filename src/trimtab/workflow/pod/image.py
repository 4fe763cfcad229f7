"""What the pod knows of its image: its digest, and which paths do not come from it."""

import re
import time
from pathlib import Path

from trimtab.workflow.pod import task_spec
from trimtab.workflow.runner.context import Stop, Stopped

# The kubelet reports the digest within seconds, and passes the annotation on within its sync period.
_WAIT_SECONDS = 90.0


class ImageDigestFile:
    """Reads the image's digest. The operator copies it from the pod's status to a mounted annotation."""

    def __init__(self, base: str, stop: Stop) -> None:
        self._file, self._stop = Path(base, task_spec.IMAGE, task_spec.IMAGE_FILE), stop
        self._deadline: float | None = None

    def __call__(self, *, wait: bool) -> str | None:
        try:
            while not (text := self._file.read_text()) and wait:
                self._deadline = self._deadline or time.monotonic() + _WAIT_SECONDS
                if self._stop.asked:
                    raise Stopped
                if time.monotonic() > self._deadline:
                    break
                time.sleep(0.05)
        except FileNotFoundError:
            return None
        return task_spec.digest_in(text)


def mounts() -> list[str]:
    lines = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    return [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4]) for line in lines]
