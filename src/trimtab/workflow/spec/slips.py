"""Warns of what is allowed, but is usually a slip that would give a stale result."""

import posixpath
import re
from collections.abc import Mapping

from trimtab.workflow.spec import graph, paths
from trimtab.workflow.spec.problems import Place, Problems, quote
from trimtab.workflow.spec.tasks import Draft

_PATH = re.compile(r"[\w./-]*[./][\w./-]*")


def unordered_outputs(drafts: dict[str, Draft], writers: Mapping[str, str], problems: Problems) -> None:
    for name, draft in drafts.items():
        for script in draft.scripts if not draft.task.final else ():
            for word in set(_PATH.findall(script.text)):
                writer = writers.get(paths.holder(posixpath.normpath(word), writers) or "", name)
                if writer in (name, *draft.edges) or drafts[writer].task.final:
                    continue
                if not graph.depends(drafts, name, writer) and not graph.depends(drafts, writer, name):
                    problems.warn(
                        problems.find(script.place, word),
                        f"task {quote(name)} names {quote(word)}, and does not wait for {quote(writer)}, "
                        'which writes it. Add it to "inputs".',
                    )


def unused_params(drafts: dict[str, Draft], params: Mapping[str, Place], problems: Problems) -> None:
    unused = params.keys() - {name for draft in drafts.values() for name in draft.task.mentions}
    # Conditions, matrices, images and volumes mention params too.
    elsewhere = set(re.findall(r"\$\{?(\w+)", "\n".join(problems.lines))) if unused else set()
    for name in unused - elsewhere:
        message = f"no task mentions ${name}, so none gets it. For a program that reads it, add it to"
        problems.warn(params[name], f'{message} "env": {name}: ${name}')
