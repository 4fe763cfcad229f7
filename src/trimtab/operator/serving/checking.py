"""Refuses, at start, an aggregated API that could not keep what its declarations promise."""

import msgspec

from trimtab.errors import UserError
from trimtab.operator.api.model import RULES
from trimtab.operator.api.operator import Operator
from trimtab.operator.api.resource import schema_of


def check_apis(operator: Operator) -> None:
    stored = {kind.rpartition("/")[0] for kind in operator._resources if kind not in operator._apis}
    watched = {kind for r in operator._reconcilers.values() for kind in (r.kind, *r.owns, *r.reads, *r.edits)}
    for kind, api in operator._apis.items():
        writable = api.functions.keys() & {"create", "update"}
        mistakes = {
            'needs a "list" function.': "list" not in api.functions,
            "shares its group and version with a CRD. Give it a group of its own.": (
                kind.rpartition("/")[0] in stored
            ),
            "cannot be watched, so no reconciler can have it.": kind in watched,
            "is never seen by webhooks. Check it in its create and update functions.": any(
                hook.kind == kind for hook in operator._hooks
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
