"""Refuses, at start, an aggregated API that could not keep what its declarations promise."""

import msgspec

from trimtab.errors import UserError
from trimtab.operator.api.declaration import Declaration
from trimtab.operator.api.resource import schema_of
from trimtab.operator.crd.schema import RULES


def check_apis(operator: Declaration) -> None:
    stored = {kind.rpartition("/")[0] for kind in operator.resources if kind not in operator.apis}
    watched = {kind for r in operator.reconcilers.values() for kind in (r.kind, *r.owns, *r.reads, *r.edits)}
    for kind, api in operator.apis.items():
        writable = api.functions.keys() & {"create", "update"}
        mistakes = {
            'needs a "list" function.': "list" not in api.functions,
            "shares its group and version with a CRD. Give it a group of its own.": (
                kind.rpartition("/")[0] in stored
            ),
            "cannot be watched, so no reconciler can have it.": kind in watched,
            "is never seen by webhooks. Check it in its create and update functions.": any(
                hook.kind == kind for hook in operator.hooks
            ),
            "has a Rule or Immutable, which only a CRD enforces. Check it in its functions.": (
                writable and f'"{RULES}"'.encode() in msgspec.json.encode(schema_of(api.resource))
            ),
            "cannot have `scale`.": api.resource.__definition__.scale,
            "can have only plain paths as columns, such as spec.size.": any(
                "[" in path or "\\" in path for path in api.resource.__definition__.columns.values()
            ),
        }
        for mistake, made in mistakes.items():
            if made:
                raise UserError(f"{kind} is an aggregated API, and {mistake}")
