"""One copy of an operator on a cluster: what it serves, and names that no other copy has."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.errors import UserError
from trimtab.operator.api.declaration import Declaration
from trimtab.operator.objects.ownership import copy_name
from trimtab.operator.serving.installation import Service

OLDEST_KUBERNETES = "1.29.0"

_LONGEST_NAME = 63 - len("-system")  # Its namespace's name must fit too.
_LONGEST_TITLE = 40  # Leaves room for a class.


def title_of(operator: Declaration) -> str:
    """The suffix keeps it off children named after their kind, and off ClusterRoles such as `admin`."""
    title = f"{operator.name.removesuffix('-operator')}-operator"
    if len(title) <= _LONGEST_TITLE:
        return title
    return f"{title[: _LONGEST_TITLE - 9].rstrip('-')}-{hashlib.sha256(title.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Install:
    operator: Declaration
    title: str  # What all copies are named after.
    image: str
    namespace: str = ""  # The one that it serves, or "" for all.
    operator_class: str = ""
    arguments: Sequence[str] = ()  # For the image's entrypoint, before the flags that say what to serve.

    def __post_init__(self) -> None:
        if len(self.operator_class) > self.longest_class:
            raise UserError(
                f'The class "{self.operator_class}" is too long: it is part of names, '
                f"where {self.title} has room for {self.longest_class} characters."
            )

    @property
    def longest_class(self) -> int:
        return _LONGEST_NAME - len(f"{self.title}-")

    @property
    def name(self) -> str:
        """Of its objects in `home`."""
        return f"{self.title}-{self.operator_class}" if self.operator_class else self.title

    @property
    def cluster_name(self) -> str:
        """Of its objects anywhere else, where those of every copy meet."""
        return copy_name(self.title, self.namespace, self.operator_class)

    @property
    def lease(self) -> str:
        return copy_name(self.operator.name, self.namespace, self.operator_class)

    @property
    def home(self) -> str:
        """Where it runs. No two copies get the same new namespace, so deleting one spares the other."""
        return self.namespace or f"{self.name}-system"

    @property
    def labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": self.name, "app.kubernetes.io/component": "operator"}

    @property
    def service(self) -> Service:
        return Service(self.name, self.home)
