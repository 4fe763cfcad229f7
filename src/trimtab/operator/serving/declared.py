"""What an operator's author declares for it to answer over HTTPS."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from trimtab.kube.selectors import Selector
from trimtab.operator.api.resource import AnyResource

Stage = Literal["default", "validate"]
Operation = Literal["create", "update", "delete"]
Verb = Literal["get", "list", "create", "update", "delete"]
Permissions = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Hook:
    """A defaulter or a validator."""

    stage: Stage
    kind: str
    resource: type[AnyResource] | None  # None for a kind named by a string.
    function: Callable[[Any, Any], Any]
    operations: Sequence[Operation]
    labels: Selector
    permissions: Permissions
    fail_open: bool
    scaled_field: str = ""  # Set on a validator's second hook, for writes to `/scale`.


@dataclass
class Api:
    """A kind whose objects come from functions, and not from etcd."""

    resource: type[AnyResource]
    functions: dict[Verb, Callable[..., Any]] = field(default_factory=dict)
    permissions: dict[Verb, Permissions] = field(default_factory=dict)
