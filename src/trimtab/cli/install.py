"""`trimtab install`: put the workflow operator on a cluster."""

import re

import click

from trimtab.cli.operator.running import check_namespace


def _image(_: click.Context, __: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"[\w\[][\w.:/@\[\]-]*", value, re.ASCII):
        raise click.BadParameter(f'"{value}" is not the name of an image.')
    return value


@click.command()
@click.option(
    "--image", required=True, metavar="IMAGE", callback=_image, help="Built from trimtab's Dockerfile."
)
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    callback=check_namespace,
    help="Run in this namespace, and serve no other. Default: serve all, from trimtab-system.",
)
@click.option("--context", metavar="NAME", help="The kubeconfig's context. Default: its current one.")
@click.option("--dry-run", is_flag=True, help="Print the manifests, and contact no cluster.")
@click.option("--roiergasias", is_flag=True, help="Also run Roiergasias manifests.")
def install(image: str, namespace: str, context: str | None, roiergasias: bool, dry_run: bool) -> None:
    """Install or upgrade the workflow operator.

    Whoever may create a Workflow in a namespace that it serves may run pods there.
    """
    import asyncio

    from trimtab import Client
    from trimtab.operator.printing import to_yaml
    from trimtab.workflow.cluster import installation

    if dry_run:
        click.echo(to_yaml(installation.manifests(image, namespace, roiergasias)), nl=False)
        return

    async def apply() -> None:
        async with Client(context=context, field_manager="trimtab-install") as client:
            async for manifest in installation.install(client, image, namespace, roiergasias):
                click.echo(f"{manifest['kind']} {manifest['metadata']['name']}")

    asyncio.run(apply())
    home = namespace or installation.HOME
    click.echo(
        f"Installed. To wait for it: kubectl rollout status deployment/{installation.NAME} -n {home}",
        err=True,
    )
