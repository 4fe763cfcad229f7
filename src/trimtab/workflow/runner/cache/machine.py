"""What lies outside the workflow's folder: the base system or the image, programs, and installed packages."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from trimtab.workflow.runner.cache.packages import Packages
from trimtab.workflow.runner.observe import setuid
from trimtab.workflow.store.ledger import Ledger

T = TypeVar("T")

_SYSTEM = (
    "/usr/",
    "/etc/",
    "/bin/",
    "/sbin/",
    "/lib/",
    "/lib64/",
    "/run/",
    "/var/run/",
    "/var/cache/",
    "/var/lib/sss/",
)
_NOT_SYSTEM = ("/usr/local/", "/usr/src/", "/run/media/", "/run/user/")
# What the kubelet and the container runtime mount into every pod.
_POD_MOUNTS = (
    "/proc/",
    "/sys/",
    "/dev/",
    "/run/",
    "/var/run/",
    "/etc/host",
    "/etc/resolv.conf/",
    "/usr/bin/",
    "/usr/lib",
)
# The system's own copies of these behave alike in every release, so an update of them reruns nothing.
SHELL_TOOLS = frozenset(
    """sh bash dash env true false test [ echo printf cat cp mv rm ln ls mkdir rmdir touch chmod head tail tee
    cut tr wc sort uniq seq paste comm sleep date basename dirname readlink realpath mktemp uname id which
    xargs find grep sed""".split()  # noqa: SIM905
)
# An answer about the machine is reused for this long, unless a task ends meanwhile.
_MEMO_SECONDS = 1.0


def this_platform() -> str:
    system, release = os.uname(), ""
    with contextlib.suppress(OSError), open("/etc/os-release", errors="replace") as file:
        release = " ".join(sorted(re.findall(r"(?m)^(?:VERSION_)?ID=.*", file.read())))
    return f"{system.sysname} {system.machine} {release}"


class Machine:
    def __init__(
        self, digests: Ledger, private_key: Callable[[], bytes], mounts: Iterable[str] | None = None
    ) -> None:
        """Only a pod has `mounts`. There, every path outside them belongs to the image."""
        self.digests, self._private_key = digests, private_key
        self.is_pod = mounts is not None
        self.mounts = tuple(
            f"{mount}/" for mount in mounts or () if mount != "/" and not f"{mount}/".startswith(_POD_MOUNTS)
        )
        self._answers: dict[object, tuple[float, Any]] = {}
        self._packages: dict[str, tuple[int, Packages]] = {}
        self._setuid: dict[tuple[str, tuple[str, ...]], str | None] = {}
        self._search_paths: dict[str, list[str]] = {}
        # The notices that this run has given, and does not repeat.
        self.notices_given: set[str] = set()

    @cached_property
    def private_key(self) -> bytes:
        return self._private_key()

    def is_platform(self, path: str) -> bool:
        """Whether the path belongs to the base system or the image, which the key covers as a whole."""
        if not self.is_pod:
            return f"{path}/".startswith(_SYSTEM) and not f"{path}/".startswith(_NOT_SYSTEM)
        folder, _, name = path.rpartition("/")
        real = self.memoized(("real", folder), lambda: os.path.realpath(folder or "/")).rstrip("/")
        return not (f"{path}/".startswith(self.mounts) or f"{real}/{name}/".startswith(self.mounts))

    def is_in_image(self, path: str) -> bool:
        return self.is_pod and self.is_platform(path)

    def libraries(self, root: str) -> list[str]:
        """The parts of the platform from which every program loads dozens of files."""
        folders = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
        folders += [] if self.is_pod else ["/etc", "/usr/share"]
        return [f for f in folders if not any(path.startswith(f"{f}/") for path in (root, *self.mounts))]

    def memoized(self, question: object, answer: Callable[[], T]) -> T:
        """Reuses a recent answer, because cached tasks in a row ask the same questions."""
        now = time.monotonic()
        known = self._answers.get(question)
        if known is None or now - known[0] > _MEMO_SECONDS:
            known = self._answers[question] = (now, answer())
        found: T = known[1]
        return found

    def clear_memos(self) -> None:
        self._answers = {}

    def packages(self, folder: str) -> Packages:
        try:
            changed = os.stat(folder).st_ctime_ns
        except OSError:
            changed = 0
        known = self._packages.get(folder)
        # Within a tick of the clock, a second change would leave the ctime as it is.
        if not known or known[0] != changed or time.time_ns() - changed < 2 * 10**7:
            known = self._packages[folder] = (changed, Packages(folder))
        return known[1]

    def search_path_of(self, python: str, ask: Callable[[str], list[str]]) -> list[str]:
        if python not in self._search_paths:
            self._search_paths[python] = ask(python)
        return self._search_paths[python]

    def setuid_program(self, word: str, folders: tuple[str, ...]) -> str | None:
        """The setuid program that a word of a script names, if it would not work under the tracer."""
        if (word, folders) not in self._setuid:
            path = word if word.startswith("/") else None if "/" in word else self.which(word, folders)
            self._setuid[word, folders] = path if path and setuid.would_lose_privileges(path) else None
        return self._setuid[word, folders]

    def which(self, name: str, folders: tuple[str, ...]) -> str | None:
        def search() -> str | None:
            paths = [f"{folder}/{name}" for folder in folders]
            programs = (path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path))
            return next(programs, None) or next(filter(os.path.isfile, paths), None)

        return self.memoized((name, folders), search)


def installation_of(program: str) -> str | None:
    """The folder that a program was installed in, such as a virtual environment."""
    prefix, found, _ = program.rpartition("/bin/")
    return prefix if found and prefix not in ("", "/usr") else None
