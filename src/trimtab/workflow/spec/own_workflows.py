"""Finds a folder's workflows, to tell their runs from others in a namespace or a shared store."""

from pathlib import Path

from trimtab.errors import UserError
from trimtab.workflow.spec import loading


def in_folder(folder: Path) -> dict[str, str | None]:
    """Each workflow's text by its name. The text identifies hand-written runs, which store no name."""
    found: dict[str, str | None] = {}
    for file in (*folder.glob("*.yaml"), *folder.glob("*.yml")):
        try:
            text = loading.read(file)
            found[loading.parse(text, file, to_run=False, param_files=folder).name] = text
        except UserError:
            # A broken workflow.yaml must not make everybody's runs candidates.
            if file.stem == "workflow":
                found[folder.resolve().name] = None
    return found
