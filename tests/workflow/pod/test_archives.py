"""The archives of a Python environment, as a pod unpacks them."""

import zipfile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.fuzzing import fuzz, made_of

from trimtab.environments import archives
from trimtab.errors import UserError
from trimtab.workflow.store.backends import disk

TEXT = "print('a module')\n" * 9


def unpacked(tmp_path):
    """The files' texts, or None if the archive is refused."""
    root = tmp_path / "pod/environment"
    disk.remove(root.parent)
    try:
        archives.unpack(tmp_path / "a.zip", root, "/project")
    except UserError as error:
        assert "Python environment" in str(error)
        return None
    finally:
        assert set(root.parent.glob("*")) <= {root}
    return [path.read_text() for path in root.rglob("*") if path.is_file()]


@pytest.mark.parametrize("flipped", [0x01, 0x08, 0xFF])
def test_an_archive_with_any_byte_changed_is_refused_or_gives_the_same_text(tmp_path, flipped):
    (tmp_path / "a.py").write_text(TEXT)
    archives.pack(archive := tmp_path / "a.zip", tmp_path, [tmp_path / "a.py"])
    assert unpacked(tmp_path) == [TEXT]
    sound = archive.read_bytes()
    for at in range(len(sound)):
        archive.write_bytes(sound[:at] + bytes([sound[at] ^ flipped]) + sound[at + 1 :])
        assert unpacked(tmp_path) in (None, [TEXT]), at


@fuzz
@given(st.lists(made_of("a", "/", "..", ".", "\\", "é", "x" * 300).filter(bool), max_size=2, unique=True))
@example(["../a"])
@example(["a", "a/a"])
def test_no_name_in_an_archive_leads_out_of_the_environment(tmp_path, names):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        for name in names:
            packed.writestr(name, TEXT)
    assert unpacked(tmp_path) in (None, [TEXT] * len(names))


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        packed.writestr("lib/a.py", TEXT)
    (tmp_path / "environment/lib/a.py").mkdir(parents=True)
    with pytest.raises(UserError, match=r"environment/lib/a\.py: Is a directory"):
        archives.unpack(tmp_path / "a.zip", tmp_path / "environment", "/project")
