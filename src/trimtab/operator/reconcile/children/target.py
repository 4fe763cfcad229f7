"""A child or an edit, resolved: the manifest to apply, and the live object."""

from dataclasses import dataclass
from typing import Literal

from trimtab.errors import UserError
from trimtab.kube.objects import Object
from trimtab.operator.api.desired import Child, Edit
from trimtab.operator.api.failures import Failure
from trimtab.operator.cache.store import CachedObject, Key
from trimtab.operator.logs.redaction import redact

Action = Literal["create", "update", "edit"]


@dataclass(slots=True)
class ChildTarget:
    kind: str
    key: Key
    manifest: Object
    live: CachedObject | None
    options: Child | Edit
    action: Action | None = None
    waiting: str = ""  # Why it is not written yet.
    patched: bool = False
    held: Action | None = None  # The action that is postponed until the children in `after` are ready.
    keep: bool = False
    protect: bool = False  # Whether its keep or prunable annotation must change.
    scaled_by: str = ""  # Who scaled it, if their number of replicas overrides the manifest's.
    failure: Failure | None = None
    patch_failure: Failure | None = None  # A user's mistake, so the pass is not retried for it.

    def __str__(self) -> str:
        return f"{self.manifest['kind']}/{self.key[1]}"

    @property
    def prunable(self) -> bool:
        return self.kind == "v1/Secret" and isinstance(self.options, Child) and not self.options.once

    def fail(self, reason: str, error: UserError | str) -> None:
        self.action, self.failure = None, failure_of(self.kind, self.key, reason, str(error))


def failure_of(kind: str, key: Key, reason: str, message: str) -> Failure:
    # Redacted now, since the pass that reads it may not know these Secrets.
    message = redact(message)
    return Failure(kind=kind, namespace=key[0], name=key[1], reason=reason or "Unknown", message=message)
