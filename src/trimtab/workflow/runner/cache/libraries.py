"""Finds the installed packages that an execution used, and the modules that it looked for."""

import os
from collections.abc import Iterator

from trimtab.workflow.runner.cache import dependencies, packages
from trimtab.workflow.runner.cache.dependencies import Dependency
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.cache.usage import Usage
from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.store.tree import join


def load_early(trace: Trace, state: CurrentState) -> None:
    """Reads the packages' lists of files while the task runs, since that takes tens of milliseconds."""
    for site in trace.reported[events.SEARCH]:
        if site.endswith(packages.SITE_NAMES) and not state.machine.is_in_image(site):
            _ = state.machine.packages(site).owners


def used(usage: Usage, trace: Trace) -> Iterator[Dependency]:
    """A package that was installed while the task ran goes to `usage.edited`."""
    state, edited, machine = usage.state, usage.edited, usage.state.machine

    def counted(folder: str) -> str | None:
        name = usage.name_of(os.path.normpath(folder))
        in_image = name and name.startswith("/") and machine.is_in_image(name)
        return None if in_image or trace.is_own(folder) else name

    sites: dict[str, set[str]] = {}
    for found in filter(None, map(packages.split, trace.reported[events.LIBRARY])):
        sites.setdefault(found[0], set()).add(found[1])
    for site, inner in sites.items():
        if (name := counted(site)) is not None:
            yield from _installed(trace, state, site, name, inner, edited)
    for site in trace.reported[events.LIBRARY]:
        if site.endswith(packages.SITE_NAMES) and (name := counted(site)) is not None:
            yield Dependency(dependencies.STARTUP, name)
    for folder, _, wanted in (subject.rpartition("/") for subject in trace.reported[events.DISTRIBUTION]):
        if not _is_standard(folder) and (name := counted(folder)) is not None:
            kind, names = (dependencies.PACKAGE, (wanted,)) if wanted else (dependencies.PLUGINS, ())
            yield Dependency(kind, name, names)
    searched = {folder: set(trace.reported[events.MODULE]) for folder in trace.reported[events.SEARCH]}
    for folder, _, module in (subject.rpartition("/") for subject in trace.reported[events.SUBMODULE]):
        searched.setdefault(folder, set()).add(module)
    for folder, modules in searched.items():
        if not _is_standard(folder) and (name := counted(folder)) is not None:
            yield from _modules(trace, state, os.path.normpath(folder), name, modules, edited)


def _is_standard(folder: str) -> bool:
    """The standard library needs no record, because the interpreter has one."""
    return "/lib/python3" in folder.replace("/lib64/", "/lib/") and "-packages" not in folder


def _installed(
    trace: Trace, state: CurrentState, site: str, name: str, inner: set[str], edited: list[str]
) -> Iterator[Dependency]:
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
            yield Dependency(dependencies.FILE, f"{name}/{path}")
    for distribution in sorted(distributions):
        folders = [f"{site}/{folder}" for folder in installed.installed.get(distribution, ())]
        if not folders or any(_is_newer(folder, trace) for folder in folders):
            edited.append(f"package {distribution}")
        yield Dependency(dependencies.PACKAGE, name, (distribution,))


def _modules(
    trace: Trace, state: CurrentState, folder: str, name: str, wanted: set[str], edited: list[str]
) -> Iterator[Dependency]:
    """Only a file that Python would import by one of these names matters in the folder."""
    found = state.modules(name, state.names(name) or (), wanted)
    own = {entry for entry in found if trace.wrote(f"{folder}/{entry}")}
    # An entry that the task used is checked for edits elsewhere. Check the others here.
    unused = (entry for entry in found if entry not in own and f"{folder}/{entry}" not in trace.uses)
    edited += [join(name, e) for e in unused if e.endswith(".py") and _is_newer(f"{folder}/{e}", trace)]
    there = {entry.partition(".")[0] for entry in found}
    if present := there - {entry.partition(".")[0] for entry in own}:
        yield Dependency.about(dependencies.MODULES, name, present)
    if absent := wanted - there:
        yield Dependency.about(dependencies.NO_MODULES, name, absent)


def _is_newer(path: str, trace: Trace) -> bool:
    try:
        return os.stat(path).st_ctime_ns > trace.began and not trace.wrote(path)
    except OSError:
        return True
