"""Finds the files that an input names in a folder."""

import glob
import os
from pathlib import Path

from trimtab.workflow.spec.paths import Location


def find(folder: Path | str, location: Location) -> list[str]:
    """The paths that the input matches. If a file `data[1].csv` exists, that name is not a glob."""
    if os.path.exists(os.path.join(folder, location.path)):
        return [location.path]
    found = glob.glob(location.glob, root_dir=folder, recursive=True) if location.glob else []
    return sorted({path.rstrip("/") for path in found})
