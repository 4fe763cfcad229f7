"""Previews of outputs, on awkward content."""

import hashlib

import pytest

from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import TreeEntry
from trimtab.workflow.web import outputs


@pytest.mark.parametrize(
    "data",
    [
        'name,note\ncafé,"a,\nb"\n'.encode(),
        '\ufeffname,note\r\n\r\ncafé,"a,\nb"'.encode(),
        'name, note\ncafé, "a,\nb"\n'.encode(),
        'name;note\rcafé;"a,\nb"\r'.encode(),
        'name\tnote\r\ncafé\t"a,\nb"\r\n'.encode("utf-16"),
    ],
)
def test_a_table_is_previewed_however_it_was_saved(tmp_path, data):
    assert preview_of(tmp_path, data) == {"rows": [["name", "note"], ["café", "a,\nb"]], "cut": False}


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"1,5;2,5\n", {"rows": [["1,5", "2,5"]], "cut": False}),
        (b"a,b\n1,x; 'y'; z\n2", {"rows": [["a", "b"], ["1", "x; 'y'; z"], ["2", ""]], "cut": False}),
        ("a,café".encode("cp1252"), {"rows": [["a", "caf\ufffd"]], "cut": False}),
        (b"loss\n1\n", {"rows": [["loss"], ["1"]], "cut": False}),
        (b"\0\0\x80\x3f" * 100, {}),
        (b"PK\x03\x04\0\0", {}),
    ],
    ids=["decimal commas", "free text", "not Unicode", "one column", "floats", "zip"],
)
def test_a_preview_is_a_table_or_text_or_nothing(tmp_path, data, shown):
    assert preview_of(tmp_path, data) == shown


def preview_of(tmp_path, data):
    store, digest = Store.at(f"file://{tmp_path}"), hashlib.sha256(data).hexdigest()
    store.backend.write(store.blob_name(digest), len(data), [data])
    return outputs.preview(store, outputs.Output("T.CSV", TreeEntry("file", 0o644, len(data), digest)))
