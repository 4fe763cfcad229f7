"""`trimtab operator run`, `plan` and `explain`."""

import contextlib
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from trimtab.cli.operator.running import check_class, check_namespace, run_until_stopped, running_options
from trimtab.errors import UserError

if TYPE_CHECKING:
    from trimtab.kube.client import Client
    from trimtab.operator.declaration import Operator

T = TypeVar("T")

WORKFLOWS = "trimtab:workflows"  # The APP that stands for the workflow operator.

_kubeconfig = click.option("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, then ~/.kube/config.")
_context = click.option("--context", metavar="NAME", help="Default: the kubeconfig's current one.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command()
@click.argument("app")
@click.option("--reload", is_flag=True, help="Start again when a Python file beside APP changes.")
@running_options
def run(app: str, reload: bool, **settings: Any) -> None:
    """Install APP's CRDs where permitted, and reconcile until stopped."""
    from trimtab.cli.operator import reloading
    from trimtab.operator.loading import load_operator

    if reload:
        reloading.run_reloading(app)
    else:
        reloading.stop_with_reloader()
        run_until_stopped(load_operator(app), **settings)


@click.command()
@click.argument("app")
@click.option("-f", "--filename", "files", metavar="FILE", multiple=True, help="As if applied. - is stdin.")
@click.option("--offline", is_flag=True, help="Print the children of -f's objects, with no cluster.")
@click.option("-n", "--namespace", metavar="NAME", callback=check_namespace, help="As for `run`.")
@click.option("--class", "operator_class", metavar="NAME", callback=check_class, help="As for `run`.")
@click.option("--runner-image", metavar="IMAGE", help=f"For {WORKFLOWS}: as for `trimtab serve`.")
@click.option("--roiergasias", is_flag=True, help=f"For {WORKFLOWS}: as for `trimtab serve`.")
@_kubeconfig
@_context
@_json
def plan(
    app: str,
    files: tuple[str, ...],
    offline: bool,
    namespace: str,
    operator_class: str,
    runner_image: str | None,
    roiergasias: bool,
    kubeconfig: str | None,
    context: str | None,
    as_json: bool,
) -> None:
    """Show what APP would create, change and delete. It stores nothing.

    Without -f it covers every live object. Exits with 0 for no change, 1 for changes and 2 for errors.
    """
    from trimtab.cli.operator import plan_view
    from trimtab.operator.preview.files import read_objects
    from trimtab.operator.preview.plan import preview

    if offline and not files:
        raise click.UsageError("--offline has no live objects to plan. Give some with -f.")
    if app == WORKFLOWS and not runner_image:
        raise click.UsageError(f"{WORKFLOWS} needs --runner-image: the image that the operator runs with.")
    if app != WORKFLOWS and (runner_image or roiergasias):
        raise click.UsageError(f"--runner-image and --roiergasias are only for {WORKFLOWS}.")
    operator, given = _load(app, runner_image or "", roiergasias), read_objects(files)
    report = _look(
        operator,
        None if offline else (kubeconfig, context),
        lambda client: preview(operator, client, given, namespace, operator_class),
    )
    if as_json:
        _print_json(report)
    else:
        click.echo("\n".join(plan_view.manifests(report) if offline else plan_view.diffs(report)))
    for error in (errors := plan_view.errors(report)):
        click.echo(error, err=True)
    sys.exit(2 if errors else int(report.changed))


@click.command()
@click.argument("app")
@click.argument("subject", metavar="KIND/NAME")
@click.option("-n", "--namespace", metavar="NAME", callback=check_namespace, help="Default: the context's.")
@_kubeconfig
@_context
@_json
def explain(
    app: str, subject: str, namespace: str, kubeconfig: str | None, context: str | None, as_json: bool
) -> None:
    """Show an object's children, what it waits for, its last error and its events."""
    from trimtab.cli.operator import explain_view
    from trimtab.operator.preview import explain as explaining

    operator = _load(app, "trimtab", roiergasias=subject.partition("/")[0].endswith(".github.io"))

    def work(client: "Client | None") -> Awaitable[explaining.Explanation]:
        assert client
        return explaining.explain(operator, client, subject, namespace)

    explanation = _look(operator, (kubeconfig, context), work)
    if as_json:
        _print_json(explanation)
    else:
        click.echo("\n".join(explain_view.lines(explanation)))


def _load(app: str, runner_image: str, roiergasias: bool) -> "Operator":
    from trimtab.operator.loading import load_operator

    if app == WORKFLOWS:
        from trimtab.workflow.cluster.operator import build

        return build(runner_image, roiergasias)
    with contextlib.redirect_stdout(sys.stderr):
        return load_operator(app)


def _look(
    operator: "Operator",
    connection: tuple[str | None, str | None] | None,
    work: Callable[["Client | None"], Awaitable[T]],
) -> T:
    """Runs the author's code, whose prints and logs must not get into the output."""
    import asyncio
    import logging
    import traceback

    from trimtab.kube.client import Client
    from trimtab.operator import logs

    async def connected() -> T:
        if connection is None:
            return await work(None)
        async with Client(connection[0], context=connection[1], field_manager=operator.name) as client:
            return await work(client)

    if not (operator._reconcilers or operator._hooks or operator._converters or operator._apis):
        raise UserError(f'The operator "{operator.name}" has no reconciler.')
    logs.configure(as_json=False, verbose=False)
    logging.getLogger("trimtab").setLevel(logging.WARNING)
    # Exit code 1 means "changes", so no failure may end with it.
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return asyncio.run(connected())
    except (UserError, OSError) as error:
        raise UserError(str(error)) from None
    except Exception:
        traceback.print_exc()
        sys.exit(2)


def _print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))


COMMANDS = [run, plan, explain]
