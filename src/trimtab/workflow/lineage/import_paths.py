"""Makes a run's recorded code win over the project's own, which PYTHONPATH or an install may lead to."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from trimtab.workflow.lineage import machine


def redirected(project: str, folder: Path, below_top: str) -> dict[str, str]:
    """The variables to set if `folder` stands for `project`. Both lie at `below_top` in their repository."""
    depth = len(Path(below_top).parts)
    old, new = (os.path.realpath(os.path.join(path, *[".."] * depth)) for path in (project, folder))

    def twin(entry: str) -> str | None:
        real = os.path.realpath(entry)
        is_inside = entry.startswith("/") and f"{real}/".startswith(f"{old}/")
        return found if is_inside and os.path.isdir(found := new + real[len(old) :]) else None

    lists = {name: os.environ.get(name, "").split(":") for name in ("PATH", "PYTHONPATH")}
    changed = {name: [twin(entry) or entry for entry in entries] for name, entries in lists.items()}
    # Python searches PYTHONPATH before any package that is installed.
    changed["PYTHONPATH"] += dict.fromkeys(filter(None, map(twin, _editable_folders())))
    return {name: ":".join(filter(None, each)) for name, each in changed.items() if each != lists[name]}


def _editable_folders() -> Iterator[str]:
    for site in machine.default_sites(os.environ):
        for name in (*glob.glob("*.pth", root_dir=site), *glob.glob("__editable__*.py", root_dir=site)):
            with contextlib.suppress(OSError):
                text = os.fsdecode(Path(site, name).read_bytes())
                yield from re.findall(r"(?m)^/.*", text)
                # setuptools' finder has a table of each package's own folder.
                for table in re.findall(r"(?m)^MAPPING\b.*", text):
                    yield from map(os.path.dirname, re.findall(r"'(/[^']*)'", table))
