"""Which settings files a script names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.workflow.runner import named_settings

FILES = {"a.yaml": "", "conf/b.toml": "", "out/c.yaml": "", "d.json": "", "conf/go.sh": "cat b.toml"}


@pytest.fixture(scope="module")
def find(tmp_path_factory):
    root = tmp_path_factory.mktemp("folder")
    for name, text in FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    return lambda script: named_settings.find(
        str(root), [script], {"name": "b"}, lambda path: path.startswith("out/")
    )


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ("fit --config=a.yaml d.json out/c.yaml missing.yaml", {"a.yaml"}),
        ('fit "conf/$name.toml"', {"conf/b.toml"}),
        ("for n in x y; do fit conf/$n.toml; done", {"conf/b.toml"}),
        ("cd conf\r\nfit ../a.yaml\r\n", {"a.yaml"}),
        ("bash conf/go.sh", {"conf/b.toml"}),
        ("# fit a.yaml\nfit > a.yaml | tee conf/b.toml", set()),
    ],
)
def test_it_finds_the_files_that_a_script_may_read(find, script, found):
    assert find(script) == found


@given(st.lists(st.sampled_from([*FILES, "cd ", "$name", *"$*?[]{},.=/\\'\" \n\0>"]) | st.text(max_size=3)))
def test_any_text_gives_only_settings_files_of_the_folder(find, pieces):
    assert find("".join(pieces)) <= {"a.yaml", "conf/b.toml"}
