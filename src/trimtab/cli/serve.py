"""`trimtab serve` and `split`: the workflow operator, and what it would make."""

from pathlib import Path
from typing import Any

import click

from trimtab.cli import options, params_file
from trimtab.cli.operator import running
from trimtab.cli.operator.shipping import check_image


@click.command()
@click.option(
    "--runner-image",
    required=True,
    metavar="IMAGE",
    callback=check_image,
    help="trimtab's image, from which pods take the runner.",
)
@click.option("--roiergasias", is_flag=True, help="Also run Roiergasias manifests.")
@running.running_options
def serve(runner_image: str, roiergasias: bool, **settings: Any) -> None:
    """Run the workflow operator, in a pod or on a laptop."""
    from trimtab.workflow.cluster.controller.operator import build

    running.run_until_stopped(build(runner_image, roiergasias), **settings)


@click.command()
@options.file
@options.params
@params_file.option
@click.option("--runner-image", default="trimtab", metavar="IMAGE", help="trimtab's image.")
@click.option("-d", "--debug", is_flag=True, help="Also list the parts.")
def split(
    file: Path | None, params: dict[str, str], given_files: dict[str, str], runner_image: str, debug: bool
) -> None:
    """Print the ConfigMap and Job of each part. It needs no cluster."""
    from trimtab.kube.printing import to_yaml
    from trimtab.workflow.cluster.controller import preview
    from trimtab.workflow.spec import loading
    from trimtab.workflow.spec.params import Overrides

    overrides = Overrides(files=given_files, flags=params)
    for name, manifests in preview.parts(loading.locate(file or Path()), overrides, runner_image):
        if debug or not manifests:
            click.echo(name if manifests else f"{name}: left out, since it depends on a result", err=True)
        click.echo(to_yaml(manifests), nl=False)
