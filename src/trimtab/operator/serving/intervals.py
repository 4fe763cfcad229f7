"""The times that certificates, registrations and migrations keep to."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Intervals:
    poll: float = 5
    """Between looks at the Secret and the registrations."""
    settle: float = 5
    """For every API server and kube-proxy to learn of a change. Kubernetes itself allows this for a CRD."""
    lifetime: timedelta = timedelta(days=365)
    """Of a certificate. Its successor is made when a third is left."""
