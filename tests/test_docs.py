import re

import pytest
from support.manual import GUIDES
from support.project import REPOSITORY

# The tutorial's and the guides' workflows need their scripts, so tests in `workflow/` run them.
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/workflows/*.md"))]
PAGES = [page for page in PAGES if page.name not in ("tutorial.md", *GUIDES)]
EXAMPLES = [
    pytest.param(example, id=f"{page.name}-{number}")
    for page in PAGES
    for number, example in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search(r"^tasks?:", example, re.MULTILINE)
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_manual_s_workflows_run(project, example):
    project.workflow(example)
    if "s3://" in example or "approve: true" in example:
        assert "is valid" in project.trimtab("validate").out
    else:
        assert project.run().json["state"] == "succeeded"
