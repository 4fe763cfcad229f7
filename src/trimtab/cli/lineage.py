"""Not built yet."""

import click


@click.command("diff")
def diff_() -> None:
    """Not built yet."""
    raise NotImplementedError


@click.command("checkout")
def checkout_() -> None:
    """Not built yet."""
    raise NotImplementedError


@click.command("lineage")
def lineage_() -> None:
    """Not built yet."""
    raise NotImplementedError


@click.command("debug")
def debug_() -> None:
    """Not built yet."""
    raise NotImplementedError
