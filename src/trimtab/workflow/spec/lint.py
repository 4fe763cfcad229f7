"""Warns of what is allowed, but is usually a slip that would give a stale result."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from trimtab.workflow.spec import graph, limits, paths
from trimtab.workflow.spec.diagnostics import Diagnostics, quote
from trimtab.workflow.spec.tasks import Draft
from trimtab.yaml_nodes import Position, Scalar

# Tasks visited to learn whether two are in order. In a huge graph a warning is not worth more.
_PATIENCE = 200_000


def unordered_outputs(drafts: dict[str, Draft], writers: Mapping[str, str], problems: Diagnostics) -> None:
    patience = _PATIENCE
    for name, script, word, writer in _named_outputs(drafts, writers):
        before, after = graph.upstream(drafts, name, writer), graph.upstream(drafts, writer, name)
        if writer not in before and name not in after:
            problems.warn(
                problems.find(script.place, word),
                f"task {quote(name)} names {quote(word)}, and does not wait for {quote(writer)}, "
                'which writes it. Add it to "inputs".',
            )
        if (patience := patience - len(before) - len(after)) < 0 or not problems.wants_warnings:
            return


def _named_outputs(
    drafts: dict[str, Draft], writers: Mapping[str, str]
) -> Iterator[tuple[str, Scalar, str, str]]:
    """Each word of a script that is the output of a task that its own does not need directly."""
    for name, draft in drafts.items():
        for script in draft.scripts if writers and not draft.task.final else ():
            for word in dict.fromkeys(re.findall(r"[\w./-]+", script.text)):
                if ("." in word or "/" in word) and len(word) <= limits.PATH_CHARACTERS:
                    writer = writers.get(paths.holder(posixpath.normpath(word), writers) or "", name)
                    if writer != name and writer not in draft.edges and not drafts[writer].task.final:
                        yield name, script, word, writer


def unused_params(drafts: dict[str, Draft], params: Mapping[str, Position], problems: Diagnostics) -> None:
    unused = params.keys() - {name for draft in drafts.values() for name in draft.task.mentions}
    # Conditions, matrices, images and volumes mention params too.
    elsewhere = set(re.findall(r"\$\{?(\w+)", "\n".join(problems.lines))) if unused else set()
    for name in sorted(unused - elsewhere):
        message = f"no task mentions ${name}, so none gets it. For a program that reads it, add it to"
        problems.warn(params[name], f'{message} "env": {name}: ${name}')
