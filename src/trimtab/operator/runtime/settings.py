"""How one process runs an operator."""

import os
from dataclasses import dataclass, field

from trimtab.operator.runtime.leader_election import Timing
from trimtab.operator.serving.installation import PORT, SERVICE_PORT
from trimtab.operator.serving.intervals import Intervals


@dataclass(frozen=True, kw_only=True)
class OperatorSettings:
    kubeconfig: str | os.PathLike[str] | None = None
    context: str | None = None
    namespace: str = ""  # "" for all of them.
    operator_class: str = ""  # "" for the objects that have none.
    workers: int = 32  # For each reconciler.
    leader_elect: bool = False
    lease_timing: Timing = field(default_factory=Timing)
    listen: tuple[str, int] | None = None
    service: str = ""  # With neither this nor `tls_dir`, HTTPS is served on loopback.
    service_port: int = SERVICE_PORT
    tls_dir: str = ""
    https: tuple[str, int] = ("", PORT)
    intervals: Intervals = field(default_factory=Intervals)
