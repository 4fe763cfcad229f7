"""`trimtab operator manifests`."""

import click

from trimtab.errors import UserError


@click.command()
@click.argument("app")
@click.option("--crds", is_flag=True, help="Print the CustomResourceDefinitions. Required.")
def manifests(app: str, crds: bool) -> None:
    """Print APP's CRDs as YAML.

    It prints no RBAC and no Deployment: write those by hand.
    """
    from trimtab.operator.loading import load_operator
    from trimtab.operator.printing import to_yaml

    if not crds:
        raise UserError("Only CRDs can be printed. Add --crds.")
    click.echo(to_yaml(resource.__crd__ for resource in load_operator(app)._resources.values()), nl=False)


COMMANDS = [manifests]
