"""Lays a patch over a pod template."""

from trimtab import merge

__all__ = ["merge"]
