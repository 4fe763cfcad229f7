"""`trimtab install`: put the workflow operator on a cluster."""

import click

from trimtab.cli.operator.running import check_namespace
from trimtab.cli.operator.shipping import check_image, class_option


@click.command()
@click.option(
    "--image", required=True, metavar="IMAGE", callback=check_image, help="Built from trimtab's Dockerfile."
)
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    callback=check_namespace,
    help="Run in this namespace, and serve no other. Default: serve all, from trimtab-system.",
)
@class_option
@click.option("--context", metavar="NAME", help="The kubeconfig's context. Default: its current one.")
@click.option("--dry-run", is_flag=True, help="Print the manifests, and contact no cluster.")
@click.option("--roiergasias", is_flag=True, help="Also run Roiergasias manifests.")
def install(
    image: str, namespace: str, operator_class: str, context: str | None, roiergasias: bool, dry_run: bool
) -> None:
    """Install or upgrade the workflow operator.

    Whoever may create a Workflow in a namespace that it serves may run pods there.
    """
    import asyncio

    from trimtab import Client
    from trimtab.kube.printing import to_yaml
    from trimtab.operator.packaging.manifests import all_manifests
    from trimtab.workflow.cluster.install import apply, describe

    wanted = describe(image, namespace, operator_class, roiergasias)
    if dry_run:
        click.echo(to_yaml(all_manifests(wanted)), nl=False)
        return

    async def connected() -> None:
        async with Client(context=context, field_manager="trimtab-install") as client:
            async for manifest in apply(client, wanted):
                click.echo(f"{manifest['kind']} {manifest['metadata']['name']}")

    asyncio.run(connected())
    click.echo(
        f"Installed. To wait for it: kubectl rollout status deployment/{wanted.name} -n {wanted.home}",
        err=True,
    )
