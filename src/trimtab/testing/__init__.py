"""Test an operator: against a real control plane, or one reconcile at a time with no cluster."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trimtab.testing.cluster import Cluster
    from trimtab.testing.control_plane import ControlPlane
    from trimtab.testing.offline import Outcome, reconcile_once

__all__ = ["Cluster", "ControlPlane", "Outcome", "reconcile_once"]

# pytest loads this package in every project that has trimtab installed, so it must cost nothing until used.
_HOMES = {
    "Cluster": "cluster",
    "ControlPlane": "control_plane",
    "Outcome": "offline",
    "reconcile_once": "offline",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'trimtab.testing' has no attribute {name!r}")
        return getattr(importlib.import_module(f"trimtab.testing.{_HOMES[name]}"), name)
