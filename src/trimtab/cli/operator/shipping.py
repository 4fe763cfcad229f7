"""`trimtab operator manifests`."""

import re

import click

from trimtab.cli.operator.running import check_class, check_namespace


def check_image(_: click.Context, __: click.Parameter, value: str | None) -> str:
    if value is not None and not re.fullmatch(r"[\w\[][\w.:/@\[\]-]*", value, re.ASCII):
        raise click.BadParameter(f'"{value}" is not the name of an image.')
    return value or ""


@click.command()
@click.argument("app")
@click.option("--image", metavar="IMAGE", callback=check_image, help="Its entrypoint runs APP.")
@click.option("-n", "--namespace", metavar="NAME", callback=check_namespace, help="Serve only this one.")
@click.option("--class", "operator_class", metavar="NAME", callback=check_class, help="Serve one class.")
@click.option("--crds", "only_crds", is_flag=True, help="Print only the CRDs.")
def manifests(app: str, image: str, namespace: str, operator_class: str, only_crds: bool) -> None:
    """Print APP's CRDs, RBAC and Deployment. It needs no cluster."""
    from trimtab.operator.loading import load_operator
    from trimtab.operator.packaging import manifests as objects
    from trimtab.operator.packaging.install import Install, title_of
    from trimtab.operator.printing import to_yaml

    if not image and not only_crds:
        raise click.UsageError("Give --image IMAGE, or --crds to print only the CRDs.")
    operator = load_operator(app)
    install = Install(operator, title_of(operator), image, namespace, operator_class)
    click.echo(to_yaml(objects.crds(operator) if only_crds else objects.manifests(install)), nl=False)


COMMANDS = [manifests]
