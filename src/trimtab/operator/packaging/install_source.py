"""Where this copy of trimtab came from, so that a new project installs the same one."""

import importlib.metadata
import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import trimtab
from trimtab.errors import UserError


@dataclass(frozen=True)
class InstallSource:
    location: str  # A URL.
    vcs: str = ""
    commit: str = ""
    fragment: str = ""  # With its `#`: a hash to check, or a subdirectory.

    @property
    def url(self) -> str:
        """The URL as it is written in a pip requirement."""
        return (f"{self.vcs}+{self.location}@{self.commit}" if self.vcs else self.location) + self.fragment

    @property
    def path(self) -> Path | None:
        parts = urlsplit(self.location)
        return Path(unquote(parts.path)) if parts.scheme == "file" else None


def find_source() -> InstallSource:
    package = Path(trimtab.__file__).resolve().parent
    if package.parent.name == "src" and (package.parents[1] / "pyproject.toml").is_file():
        return InstallSource(package.parents[1].as_uri())  # It runs from its source, as when it is editable.
    try:
        record = importlib.metadata.distribution("trimtab").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        record = None
    if not record:
        raise UserError(
            "This copy of trimtab does not record where it came from, and a package of that name in an index "
            "may be somebody else's. Install it again from its folder, its wheel or its git URL."
        )
    return source_of(record)


def source_of(direct_url: str) -> InstallSource:
    """Reads what an installer records of a package that it did not find by name (PEP 610)."""
    record = json.loads(direct_url)
    vcs = record.get("vcs_info", {})
    terms = {
        "sha256": record.get("archive_info", {}).get("hashes", {}).get("sha256"),
        "subdirectory": record.get("subdirectory"),
    }
    fragment = "&".join(f"{key}={value}" for key, value in terms.items() if value)
    location = record["url"]
    if location.startswith("file:"):  # pip leaves a local repository's path unescaped.
        location = quote(location, safe="%/:")
    return InstallSource(location, vcs.get("vcs", ""), vcs.get("commit_id", ""), fragment and f"#{fragment}")
