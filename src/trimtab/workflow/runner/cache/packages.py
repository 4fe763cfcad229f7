"""Reads what a folder of installed Python packages holds, without importing any of them."""

import contextlib
import hashlib
import json
import os
import re
from functools import cached_property
from urllib.parse import unquote

SITE_NAMES = ("/site-packages", "/dist-packages")
METADATA = (".dist-info", ".egg-info")
# One match takes all of a RECORD's lines in a row that begin with the same folder.
_TOP_NAMES = re.compile(r"\n([^/,\n]+).*+(?:\n\1/.*+)*+")


def split(path: str) -> tuple[str, str] | None:
    """The folder of packages that holds the path, and the path within it."""
    for name in SITE_NAMES:
        before, found, rest = path.partition(f"{name}/")
        if found:
            return before + name, rest
    return None


def distribution_of(metadata_folder: str) -> str:
    return re.sub(r"[_.]+", "_", metadata_folder.rpartition(".")[0].partition("-")[0]).lower()


class Packages:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        try:
            self.names = os.listdir(folder)
        except OSError:
            self.names = []
        # Each distribution's folders of metadata. A broken upgrade leaves two.
        self.installed: dict[str, list[str]] = {}
        for name in sorted(name for name in self.names if name.endswith(METADATA)):
            self.installed.setdefault(distribution_of(name), []).append(name)

    def _read(self, path: str) -> str:
        try:
            with open(f"{self.folder}/{path}", encoding="utf-8", errors="surrogateescape") as file:
                return file.read()
        except OSError:
            return ""

    def lines(self, path: str) -> list[str]:
        return self._read(path).splitlines()

    @cached_property
    def owners(self) -> dict[str, set[str]]:
        """The distributions that put files under each top-level name."""
        found: dict[str, set[str]] = {}
        for distribution, folders in self.installed.items():
            for folder in folders:
                for top in {folder, *_TOP_NAMES.findall("\n" + self._read(f"{folder}/RECORD"))}:
                    found.setdefault(top, set()).add(distribution)
        return found

    def editable_source(self, folder: str) -> str | None:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            origin = json.loads(self._read(f"{folder}/direct_url.json"))
            if origin["dir_info"].get("editable"):
                return unquote(origin["url"].removeprefix("file://"))
        return None

    def version(self, distribution: str) -> str:
        return " ".join(map(self._version, self.installed.get(distribution, ())))

    def _version(self, folder: str) -> str:
        name, found, version = folder.rpartition(".")[0].partition("-")
        if not found:
            version = "".join(re.findall(r"(?m)^Version: .*", self._read(f"{folder}/PKG-INFO")))
        if not os.path.exists(f"{self.folder}/{folder}/direct_url.json"):
            return version or name
        if source := self.editable_source(folder):
            return f"{version} {source}"
        # Code from a path or a repository often changes while its version does not.
        rows = self.lines(f"{folder}/RECORD")
        own = sorted(row for row in rows if ",sha256=" in row and not row.startswith(("../", f"{folder}/")))
        return f"{version} {hashlib.sha256(ascii(own).encode()).hexdigest()}"

    def startup_files(self) -> str:
        return "/".join(sorted(name for name in self.names if name.endswith(".pth")))

    @cached_property
    def plugins(self) -> str:
        """Every entry point but the commands, which most packages have and no import loads."""
        texts = (self._read(f"{name}/entry_points.txt") for name in self.names if name.endswith(METADATA))
        sections = [section.strip() for text in texts for section in re.split(r"(?m)^\[", text)]
        commands = ("console_scripts", "gui_scripts")
        return "\n".join(sorted(s for s in sections if s and not s.startswith(commands)))
