import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from trimtab.workflow.store.ledger import Ledger

OLD = b'\n["out/0", "make"]\n["gone", 1]\n["gone", null]\n["torn", "ma\n["\\udcff", [1]]\n[7, 7]\n'
ITEMS = {"out/0": "make", "\udcff": [1]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a?b #é%20" / "outputs.sqlite"


def files(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def in_a_process(path, code):
    start = f"import os, pathlib, resource, sys; from {Ledger.__module__} import Ledger"
    program = f"{start}; ledger = Ledger(pathlib.Path(sys.argv[1]))\n{code}"
    return subprocess.run([sys.executable, "-c", program, path]).returncode


def test_items_outlive_the_ledgers_and_threads_that_set_them(path):
    ledgers = [Ledger(path), Ledger(path)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: ledgers[n % 2].set(f"\udcff\0{n}", {"\udcfe": n}), range(40)))
    ledgers[0].set("\udcff\x000", None)
    ledgers[0].set_soon("é", ["a", "b"])
    ledgers[0].flush()
    assert Ledger(path).items == {f"\udcff\0{n}": {"\udcfe": n} for n in range(1, 40)} | {"é": ["a", "b"]}


def test_changes_without_a_commit_are_saved_in_order_by_the_next_commit(path):
    ledger = Ledger(path)
    ledger.set("gone", 1)
    ledger.set("gone", None, commit=False)
    ledger.set_soon("file", ["old"])
    assert Ledger(path).items == {"gone": 1}
    ledger.set("file", ["new"])
    ledger.flush()
    assert Ledger(path).items == {"file": ["new"]}


def test_a_ledger_of_format_1_is_converted_by_a_writer_and_untouched_by_a_reader(path):
    path.parent.mkdir()
    path.with_suffix(".jsonl").write_bytes(OLD)
    for _ in range(2):
        before, reader = files(path), Ledger(path, writable=False)
        assert reader.items == ITEMS
        reader.set("new", 1)
        assert files(path) == before
        assert Ledger(path).items == ITEMS and not path.with_suffix(".jsonl").exists()


def test_a_full_disk_loses_nothing_that_was_saved(path):
    Ledger(path).set("first", 1)
    full = "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    old = "ledger = Ledger(pathlib.Path(sys.argv[1])); ledger.set('large', 'x' * 10**5)"
    write_old = (
        "pathlib.Path(sys.argv[1]).with_suffix('.jsonl').write_text('[\"old\", \"%s\"]' % ('y' * 10**5))"
    )
    assert in_a_process(path, f"{write_old}; {full}; {old}") == 0
    assert Ledger(path).items == {"first": 1, "old": "y" * 10**5}


def test_a_killed_process_keeps_what_it_set(path):
    assert in_a_process(path, "ledger.set('a', 1); os.kill(os.getpid(), 9)") == -9
    assert Ledger(path, writable=False).items == {"a": 1}


@pytest.mark.parametrize("keep", [0, 50, 5000])
def test_a_damaged_file_starts_again(path, keep):
    Ledger(path).set("a", 1)
    path.write_bytes(path.read_bytes()[:keep] + b"\xff" * 100)
    assert Ledger(path, writable=False).items == {}
    Ledger(path).set("b", 2)
    assert Ledger(path).items == {"b": 2}
