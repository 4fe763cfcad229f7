import re

from promises import surface
from support.project import REPOSITORY

import trimtab
import trimtab.testing

PINNED = set(surface.RECORD.read_text().splitlines())
PAGE = (REPOSITORY / "docs/api.md").read_text()


def test_all_that_was_released_is_still_there():
    assert sorted(PINNED - set(surface.describe())) == [], "This breaks what users wrote."


def test_nothing_becomes_public_by_accident():
    assert sorted(set(surface.describe()) - PINNED) == [], "If it is meant, run `make surface`."


def test_one_page_lists_every_public_name_and_command():
    listed = set(re.findall(r"`([\w ]+)`", PAGE))
    commands = {match[1] for line in PINNED if (match := re.fullmatch(r"\$ trimtab ([a-z ]+)", line))}
    assert "operator plan" in commands
    assert {*trimtab.__all__, *trimtab.testing.__all__, *commands} - listed == set()


def test_the_examples_and_the_manual_import_only_public_names():
    public = {"trimtab": trimtab.__all__, "trimtab.testing": trimtab.testing.__all__}
    files = [*REPOSITORY.glob("examples/**/*.py"), *REPOSITORY.glob("docs/**/*.md")]
    for example in ("valkey", "scrape"):  # They borrow our way to fetch a server.
        files.remove(REPOSITORY / f"examples/operators/{example}/conftest.py")
    imported = {
        (module, name)
        for file in files
        for module, names in re.findall(r"from (trimtab[\w.]*) import (\([^)]*\)|.*)", file.read_text())
        for name in re.findall(r"\w+", names)
    }
    assert len(imported) > 10
    assert [(module, name) for module, name in imported if name not in public.get(module, ())] == []
