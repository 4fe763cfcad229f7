"""`trimtab operator run`, `plan` and `explain`."""

import contextlib
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from trimtab.cli.operator.running import check_class, check_namespace, run_until_stopped, running_options
from trimtab.errors import UserError

if TYPE_CHECKING:
    from trimtab.kube.client import ToolkitClient
    from trimtab.operator.api.declaration import Declaration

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
    from trimtab.operator.runtime.loading import load_operator

    if reload:
        reloading.run_reloading(app)
    else:
        reloading.stop_with_reloader()
        run_until_stopped(load_operator(app), **settings)


@click.command()
@click.argument("app")
@click.option("-f", "--file", "files", metavar="FILE", multiple=True, help="Objects to plan. - is stdin.")
@click.option("--offline", is_flag=True, help="Print the children of -f's objects, with no cluster.")
@click.option("-n", "--namespace", metavar="NAME", callback=check_namespace, help="Plan one namespace.")
@click.option("--class", "operator_class", metavar="NAME", callback=check_class, help="Plan this class.")
@click.option("--runner-image", metavar="IMAGE", help=f"For {WORKFLOWS}: the image that `serve` is given.")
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
    if app != WORKFLOWS and runner_image:
        raise click.UsageError(f"--runner-image is only for {WORKFLOWS}.")
    with _reporting_errors(as_json):
        given = read_objects(files)
        operator = _load(app, runner_image or "", [each.manifest["apiVersion"] for each in given])
        report = _run_preview(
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
    from trimtab.operator.preview.explain import Explanation, explain_object

    def work(client: "ToolkitClient | None") -> Awaitable[Explanation]:
        assert client
        return explain_object(operator, client, subject, namespace)

    with _reporting_errors(as_json):
        operator = _load(app, "trimtab", [subject])
        explanation = _run_preview(operator, (kubeconfig, context), work)
    if as_json:
        _print_json(explanation)
    else:
        click.echo("\n".join(explain_view.lines(explanation)))


@contextlib.contextmanager
def _reporting_errors(as_json: bool) -> Iterator[None]:
    """With --json, an error is printed as JSON too. It exits with 2, because 1 means "changes"."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, (UserError, OSError))
        if not expected:
            traceback.print_exc()
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        if as_json:
            _print_json({"format": 1, "error": message})
        raise UserError(message) from None


def _load(app: str, runner_image: str, kinds: list[str]) -> "Declaration":
    """The workflow operator includes the Roiergasias kind only if it is in `kinds`."""
    from trimtab.operator.api.operator import declaration_of
    from trimtab.operator.runtime.loading import load_operator

    if app == WORKFLOWS:
        from trimtab.workflow.cluster.controller.operator import build
        from trimtab.workflow.roiergasias.operator import GROUP

        return declaration_of(build(runner_image, any(f"{GROUP}/" in kind for kind in kinds)))
    with contextlib.redirect_stdout(sys.stderr):
        return declaration_of(load_operator(app))


def _run_preview(
    operator: "Declaration",
    connection: tuple[str | None, str | None] | None,
    work: Callable[["ToolkitClient | None"], Awaitable[T]],
) -> T:
    """Runs the author's code, whose prints and logs must not get into the output."""
    import asyncio
    import logging

    from trimtab.kube.client import ToolkitClient
    from trimtab.operator.logs import buffering, formatting

    async def connected() -> T:
        if connection is None:
            return await work(None)
        async with ToolkitClient(connection[0], context=connection[1], field_manager=operator.name) as client:
            return await work(client)

    if not (operator.reconcilers or operator.serves_https):
        raise UserError(f'The operator "{operator.name}" has no reconciler.')
    formatting.configure(as_json=False, verbose=False)
    logging.getLogger("trimtab").setLevel(logging.WARNING)
    buffering.watch_all_loggers()
    redacted = buffering.RedactingStream(sys.stderr)
    with contextlib.redirect_stdout(redacted), contextlib.redirect_stderr(redacted):
        return asyncio.run(connected())


def _print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))


COMMANDS = [run, plan, explain]
