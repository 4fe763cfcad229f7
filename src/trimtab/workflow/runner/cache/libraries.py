"""Finds the installed packages that an execution used, and the modules that it looked for."""

import os
from collections.abc import Callable, Iterator

from trimtab.workflow.runner.cache import facts, packages
from trimtab.workflow.runner.cache.facts import Fact
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace

# How a record names a path, or None if the path does not count.
Namer = Callable[[str], str | None]


def used(trace: Trace, state: State, name_of: Namer, edited: list[str]) -> Iterator[Fact]:
    """Adds to `edited` the packages that were installed while it ran."""
    machine = state.machine

    def counted(folder: str) -> str | None:
        name = name_of(os.path.normpath(folder))
        in_image = machine.is_pod and name and name.startswith("/") and machine.is_platform(name)
        return None if in_image or trace.is_own(folder) else name

    sites: dict[str, set[str]] = {}
    for found in filter(None, map(packages.split, trace.told[events.LIBRARY])):
        sites.setdefault(found[0], set()).add(found[1])
    for site, inner in sites.items():
        if (name := counted(site)) is not None:
            yield from _installed(trace, state, site, name, inner, edited)
    for site in trace.told[events.LIBRARY]:
        if site.endswith(packages.SITE_NAMES) and (name := counted(site)) is not None:
            yield Fact(facts.STARTUP, name)
    for folder, _, wanted in (subject.rpartition("/") for subject in trace.told[events.DISTRIBUTION]):
        if not _is_standard(folder) and (name := counted(folder)) is not None:
            yield Fact(facts.PACKAGE, name, (wanted,)) if wanted else Fact(facts.PLUGINS, name)
    searched = {folder: set(trace.told[events.MODULE]) for folder in trace.told[events.SEARCH]}
    for folder, _, module in (subject.rpartition("/") for subject in trace.told[events.SUBMODULE]):
        searched.setdefault(folder, set()).add(module)
    for folder, modules in searched.items():
        if not _is_standard(folder) and (name := counted(folder)) is not None:
            yield from _modules(trace, state, os.path.normpath(folder), name, modules, edited)


def _is_standard(folder: str) -> bool:
    """The interpreter stands for its standard library."""
    return "/lib/python3" in folder.replace("/lib64/", "/lib/") and "-packages" not in folder


def _installed(
    trace: Trace, state: State, site: str, name: str, inner: set[str], edited: list[str]
) -> Iterator[Fact]:
    installed, distributions = state.machine.packages(site), set[str]()
    for path in inner:
        top = path.partition("/")[0]
        if top == "__pycache__":
            top = path = f"{path.partition('/')[2].partition('.')[0]}.py"
        if top.endswith(packages.METADATA):
            # A search for plugins opens every distribution's list, and the hook has reported that search.
            if not path.endswith("/entry_points.txt") and path != top:
                distributions.add(packages.distribution_of(top))
        elif top in installed.owners:
            distributions |= installed.owners[top]
        elif "__pycache__" not in path:
            yield Fact(facts.FILE, f"{name}/{path}")
    for distribution in sorted(distributions):
        folders = [f"{site}/{folder}" for folder in installed.installed.get(distribution, ())]
        if not folders or any(_is_newer(folder, trace) for folder in folders):
            edited.append(f"package {distribution}")
        yield Fact(facts.PACKAGE, name, (distribution,))


def _modules(
    trace: Trace, state: State, folder: str, name: str, wanted: set[str], edited: list[str]
) -> Iterator[Fact]:
    """Only a file that Python would import by one of these names matters in the folder."""
    found = state.modules(name, state.names(name) or (), wanted)
    own = {entry for entry in found if trace.wrote(f"{folder}/{entry}")}
    # Any other use of an entry shows that it was there in time.
    unused = (entry for entry in found if entry not in own and f"{folder}/{entry}" not in trace.uses)
    edited += [
        os.path.join(name, e) for e in unused if e.endswith(".py") and _is_newer(f"{folder}/{e}", trace)
    ]
    there = {entry.partition(".")[0] for entry in found}
    if present := there - {entry.partition(".")[0] for entry in own}:
        yield Fact.about(facts.MODULES, name, present)
    if absent := wanted - there:
        yield Fact.about(facts.NO_MODULES, name, absent)


def _is_newer(path: str, trace: Trace) -> bool:
    try:
        return os.stat(path).st_ctime_ns > trace.began and not trace.wrote(path)
    except OSError:
        return True
