"""An operator as its author declares it: a name, and what each reconciler may touch."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trimtab.errors import UserError
from trimtab.kube.kinds import split_kind
from trimtab.kube.selectors import Selector
from trimtab.operator.resource import AnyResource, KindName, kind_name

F = TypeVar("F", bound=Callable[[Any, Any], Any])

EVERYTHING = Selector.parse("")


@dataclass
class Reconciler:
    operator: str
    kind: str
    resource: type[AnyResource] | None  # None for a kind named by a string, whose status is somebody else's.
    function: Callable[[Any, Any], Any]
    owns: list[str]
    reads: dict[str, Selector]
    edits: list[str]
    permissions: Mapping[str, Sequence[str]]
    labels: Selector
    annotation: str
    cleanup: Callable[[Any, Any], Any] | None = None
    title: str = field(init=False)  # Without the version, which may change: `Widget.example.com`.

    def __post_init__(self) -> None:
        group, _, bare = split_kind(self.kind)
        self.title = f"{bare}.{group}" if group else bare

    @property
    def finalizer(self) -> str:
        return f"trimtab.dev/{self.operator}"

    @property
    def selective(self) -> bool:
        return bool(self.labels.text or self.annotation)

    def selects(self, metadata: Mapping[str, Any]) -> bool:
        annotated = not self.annotation or self.annotation in metadata.get("annotations", ())
        return annotated and self.labels.matches(metadata.get("labels", {}))


class Operator:
    """A set of reconcilers. The name marks what they write, so it must never change."""

    def __init__(self, name: str) -> None:
        if not re.fullmatch("[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise UserError(
                f'The operator name "{name}" must be up to 63 lower-case letters, digits and hyphens.'
            )
        self.name = name
        self._reconcilers: dict[str, Reconciler] = {}
        self._resources: dict[str, type[AnyResource]] = {}

    def reconciler(
        self,
        kind: KindName,
        *,
        owns: Sequence[KindName] = (),
        reads: Sequence[KindName | tuple[KindName, str]] = (),
        edits: Sequence[KindName] = (),
        permissions: Mapping[str, Sequence[str]] | None = None,
        labels: str = "",
        annotation: str = "",
    ) -> Callable[[F], F]:
        """Decorates `reconcile(parent, context) -> Desired`, and declares all that it may touch."""
        name = self._register(kind)
        lists = {"owns": owns, "reads": reads, "edits": edits, **(permissions or {})}
        for what, value in lists.items():
            if not isinstance(value, (list, tuple)):
                raise UserError(f"The reconciler of {name}: {what} must be a list, as in [{value!r}].")
        pairs = [entry if isinstance(entry, tuple) else (entry, "") for entry in reads]

        def decorate(function: F) -> F:
            _check_signature(function, f"The reconciler of {name}")
            if name in self._reconcilers:
                raise UserError(f'The operator "{self.name}" already has a reconciler of {name}.')
            self._reconcilers[name] = Reconciler(
                operator=self.name,
                kind=name,
                resource=None if isinstance(kind, str) else kind,
                function=function,
                owns=[self._register(entry) for entry in owns],
                reads={self._register(entry): Selector.parse(selector) for entry, selector in pairs},
                edits=[self._register(entry) for entry in edits],
                permissions=permissions or {},
                labels=Selector.parse(labels),
                annotation=annotation,
            )
            return function

        return decorate

    def cleanup(self, kind: KindName) -> Callable[[F], F]:
        """Decorates `cleanup(parent, context) -> Desired | None`, which runs before an object may go."""
        name = kind_name(kind)
        if (reconciler := self._reconcilers.get(name)) is None:
            raise UserError(f"Declare the reconciler of {name} before its cleanup.")
        if reconciler.cleanup:
            raise UserError(f'The operator "{self.name}" already has a cleanup of {name}.')

        def decorate(function: F) -> F:
            _check_signature(function, f"The cleanup of {name}")
            reconciler.cleanup = function
            return function

        return decorate

    def _register(self, kind: KindName) -> str:
        name = kind_name(kind)
        if not isinstance(kind, str):
            self._resources[name] = kind
        return name


def _check_signature(function: Callable[..., Any], role: str) -> None:
    try:
        # A decorator may supply arguments of its own, so it is the wrapper that must fit.
        inspect.signature(function, follow_wrapped=False).bind("parent", "context")
    except TypeError as error:
        raise UserError(f"{role} must be a function of two arguments, (parent, context): {error}.") from None
    except ValueError:  # Some compiled functions have no signature.
        pass
