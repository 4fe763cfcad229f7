"""Installs a lock's packages in a virtual environment, for this machine or for a Linux one."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from trimtab.environments import uv
from trimtab.environments.locking import LocalPackage, Lock, interpreter

# The Python and the C library of trimtab's image, which are Debian 12's.
IMAGE_PYTHON, IMAGE_PYTHON_RELEASE, IMAGE_GLIBC = "3.11", "3.11.2", "2_36"
# Assumed of any other image. Every maintained distribution has it.
OLDEST_GLIBC = "2_28"
# Kubernetes' names, and uv's.
ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


class LinuxPlatform(NamedTuple):
    architecture: str
    glibc: str = IMAGE_GLIBC

    def __str__(self) -> str:
        return f"{ARCHITECTURES[self.architecture]}-manylinux_{self.glibc}"


class VirtualEnvironment:
    def __init__(self, path: Path, version: str, platform: LinuxPlatform | None = None) -> None:
        self.path, self.version, self.platform = path, version, platform
        self.python, self.site = path / "bin/python", path / f"lib/python{version}/site-packages"
        self.source_link = self.site / "_project.pth"
        self._flags = ["--python", str(self.python), *([f"--python-platform={platform}"] if platform else [])]
        # This machine's release may be later than the image's, which then needs backports that it does not.
        self._release = [f"--python-version={IMAGE_PYTHON_RELEASE}"] * bool(
            platform and version == IMAGE_PYTHON
        )
        self._where = f" for linux/{platform.architecture}" if platform else ""

    def create(self) -> None:
        flags = ["--no-project", "--relocatable", "--python", interpreter(self.version)]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        uv.run(f"find Python {self.version}", self.path.parent, "venv", *flags, self.path)

    def add_locked(self, lock: Lock) -> None:
        """Installs all but the lock's local packages."""
        if not lock.has_uv_lock:
            return self.add(lock.label, lock.folder, lock.text.splitlines(), "--no-deps")
        skipped = [f"--no-install-package={name}" for name in _pruned(lock)]
        words = ["sync", "--frozen", "--no-install-local", *skipped, *self._flags]
        uv.run(f"install {lock.label}{self._where}", lock.folder, *words, environment=self.path)
        # `uv sync` cannot be told the release.
        pattern = rf"(?m)^.*python_full_version \S+ '{re.escape(self.version)}\.\d.*"
        if self._release and (by_release := re.findall(pattern, lock.text)):
            self.add(lock.label, lock.folder, [*_options(lock), *by_release], "--no-deps")
        return None

    def add_local(self, lock: Lock, in_place: Callable[[Path], bool]) -> None:
        """A folder for which `in_place` is true is an editable install, and any other is copied."""

        def line(package: LocalPackage) -> str:
            flag = "-e " if package.path.is_dir() and in_place(package.path) else ""
            return f"{flag}{package.path.as_uri()}{package.marker}"

        if lock.local:
            # The options name the indexes, which the build needs. uv would reuse a wheel of older code.
            lines = [*_options(lock), *map(line, lock.local)]
            self._install(lock.label, lock.folder, lines, "--no-deps", "--reinstall")
        if lock.source and in_place(lock.source):
            self.source_link.write_bytes(os.fsencode(lock.source) + b"\n")

    def add(self, label: str, folder: Path, lines: Iterable[str], *flags: str | Path) -> None:
        self._install(label, folder, lines, *self._release, *flags)

    def _install(self, label: str, folder: Path, lines: Iterable[str], *flags: str | Path) -> None:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as file:
            file.write("\n".join(lines))
            file.flush()
            words = ["pip", "install", *self._flags, *flags, "--requirements", file.name]
            uv.run(f"install {label}{self._where}", folder, *words)

    def compile(self, folder: Path, shown_as: str) -> None:
        """Writes bytecode that needs no file times, and that is the same wherever it is made."""
        flags = ["-qq", "-f", "-j0", "-x/tests/", "--invalidation-mode=unchecked-hash"]
        command = [
            str(self.python),
            "-ISBm",
            "compileall",
            *flags,
            f"-s{folder}",
            f"-p{shown_as}",
            str(folder),
        ]
        # Some packages hold files that are not valid Python, and never import them.
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _options(lock: Lock) -> list[str]:
    return [text for text in lock.text.splitlines() if text.startswith("-")]


def _pruned(lock: Lock) -> set[str]:
    """The packages in uv.lock that only the excluded ones need."""
    if not lock.excluded:
        return set()
    every = uv.run(f"use {lock.label}", lock.folder, "export", "--frozen", "--no-hashes", "--no-emit-local")

    def names(text: str) -> set[str]:
        return {line.split()[0].partition("==")[0] for line in text.splitlines() if line[:1].isalnum()}

    return names(every) - names(lock.text)


def download_python(version: str, architecture: str, target: Path) -> None:
    """Fetches one of uv's builds of Python, which run from any path."""
    name = f"cpython-{version}-linux-{ARCHITECTURES[architecture]}-gnu"
    purpose = f"download Python {version} for linux/{architecture}"
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        uv.run(purpose, target.parent, "python", "install", "--no-bin", "--install-dir", scratch, name)
        (folder,) = (path for path in Path(scratch).glob("cpython-*") if not path.is_symlink())
        # uv writes the folder's path into these, and only a compiler would read it.
        for file in folder.glob("lib/python*/_sysconfigdata*.py"):
            file.write_bytes(file.read_bytes().replace(os.fsencode(folder), b"/install"))
        folder.rename(target)
