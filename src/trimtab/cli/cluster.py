"""`trimtab cluster`: a throwaway control plane to try things on."""

import shlex
import signal
import tempfile
import time
from contextlib import suppress

import click


@click.group()
def cluster() -> None:
    """A local Kubernetes control plane, with no Docker."""


@cluster.command()
def up() -> None:
    """Start a control plane on loopback and print its kubeconfig's path. Ctrl-C deletes it."""
    from trimtab.testing.control_plane import ControlPlane

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="trimtab-cluster-") as folder,
        ControlPlane(folder) as plane,
    ):
        click.echo(plane.kubeconfig)
        click.echo(
            "\nThe cluster is up. It has no nodes, so pods stay Pending. In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
            f"  alias kubectl={shlex.quote(shlex.quote(str(plane.program('kubectl'))))}  # If needed.\n\n"
            "Ctrl-C stops it and deletes its data.",
            err=True,
        )
        while True:
            plane.check()
            time.sleep(1)
