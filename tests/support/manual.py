"""Reads the examples out of the manual's pages."""

import re
import shutil

from support.project import REPOSITORY

# These pages' workflows need other files. Each has the example that holds those files, if there is one.
GUIDES = {"hydra.md": "digits", "hugging-face.md": "trainer", "notebooks.md": "notebook", "from-dvc.md": None}


def blocks(page, language):
    """`page` is a name in docs/workflows, or a whole path."""
    return re.findall(rf"(?s)```{language}\n(.*?)```", (REPOSITORY / "docs/workflows" / page).read_text())


def commands(page):
    return re.findall(r"(?m)^trimtab (.*)", "".join(blocks(page, "sh")))


def copy_example(example, project):
    ignored = shutil.ignore_patterns("build", "outputs", ".trimtab", "__pycache__")
    shutil.copytree(
        REPOSITORY / "examples/workflows" / example, project.root, ignore=ignored, dirs_exist_ok=True
    )
