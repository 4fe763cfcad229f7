"""What CONTRIBUTING.md and the architecture page say of the source."""

import ast
import re
from collections import Counter

from support.project import REPOSITORY

SOURCE = REPOSITORY / "src/trimtab"


def test_the_architecture_page_lists_exactly_the_folders_that_exist():
    listed = re.findall(r"(?m)^\| `([\w/]+)/` \|", (REPOSITORY / "docs/architecture.md").read_text())
    folders = {str(file.parent.relative_to(SOURCE)) for file in SOURCE.glob("*/**/__init__.py")}
    assert set(listed) == folders - {"operator", "workflow"}


def test_no_two_classes_share_a_name():
    nodes = (node for file in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes())))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
