"""Arguments and options that several workflow commands share, and their shell completions."""

import contextlib
import functools
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from trimtab.errors import UserError
from trimtab.workflow.spec.model import WorkflowFile

if TYPE_CHECKING:
    from trimtab.workflow.api import Engine

Command = Callable[..., Any]
PATH = click.Path(path_type=Path, readable=False)


def _parse_params(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for pair in () if context.resilient_parsing else given:
        if "=" not in pair:
            raise click.BadParameter(f"write it as name=value, not {pair!r}.")
        if pair.encode(errors="replace").decode() != pair:
            raise click.BadParameter(f"{pair!a} is not UTF-8 text.")
    return {name: value for name, _, value in (pair.partition("=") for pair in given)}


def _completing(
    choices: Callable[[dict[str, Any]], list[str]],
) -> Callable[[click.Context, object, str], list[str]]:
    def complete(context: click.Context, _: object, typed: str) -> list[str]:
        with contextlib.suppress(UserError, OSError):
            return [choice for choice in choices(context.params) if choice.startswith(typed)]
        return []

    return complete


def _workflow(given: dict[str, Any]) -> WorkflowFile:
    from trimtab.workflow.spec import loading

    return loading.load(loading.locate(_path(given, "file")), to_run=False, check_folder=False)


def _path(given: dict[str, Any], name: str) -> Path:
    return given[name] if isinstance(given.get(name), Path) else Path()


def _runs(given: dict[str, Any]) -> list[str]:
    return [word for run in engine(_path(given, "folder"), None).summaries() for word in (run.run, *run.tags)]


def _tasks_of_run(given: dict[str, Any]) -> list[str]:
    runs = engine(_path(given, "folder"), None)
    return list(runs.read(given.get("run") or runs.default_run("read")).states.tasks)


complete_task = _completing(lambda given: list(_workflow(given).tasks))
complete_run = _completing(_runs)

params = click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_params,
    shell_complete=_completing(lambda given: [f"{name}=" for name in _workflow(given).params]),
    help="Set a param. May be repeated.",
)
jobs = click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Run at most N tasks at once.")
store = click.option(
    "--store", envvar="TRIMTAB_STORE", metavar="URL", help="Share the cache, outputs, logs and history here."
)
shared_store = click.option(
    "--store",
    envvar="TRIMTAB_STORE",
    metavar="URL",
    help="Also find the runs that anybody made with this store.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")
run = click.argument("run", required=False, shell_complete=complete_run)
task = click.argument("task", required=False, shell_complete=_completing(_tasks_of_run))
folder = click.option(
    "-C",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The workflow's folder, if it is not this one.",
)


def file(command: Command) -> Command:
    """FILE, which Roiergasias users give as `-f FILE`. The command gets None if there is neither."""

    @click.argument("file", type=PATH, required=False)
    @click.option("-f", "--file", "file_flag", type=PATH, help="The same as FILE.")
    @functools.wraps(command)
    def wrapped(file: Path | None, file_flag: Path | None, **rest: Any) -> Any:
        if file and file_flag:
            raise click.UsageError("Name the file once: as FILE or with -f.")
        return command(file=file or file_flag, **rest)

    return wrapped


class Target(NamedTuple):
    """The cluster that a command is about."""

    namespace: str | None
    context: str | None

    @property
    def flags(self) -> str:
        given = (("-n", self.namespace), ("--context", self.context))
        return shlex.join(["--cluster", *(word for flag, value in given if value for word in (flag, value))])


def engine(path: Path, target: Target | None, store: str | None = None) -> "Engine":
    from trimtab.workflow.api import connect

    return connect(path, True, *target) if target else connect(path, store=store)


def cluster(command: Command) -> Command:
    """`--cluster`, `-n` and `--context`, which reach the command as `target`: None for this machine."""

    @click.option("--cluster", "on_cluster", is_flag=True, help="On Kubernetes, not on this machine.")
    @click.option("-n", "--namespace", metavar="NAME", help="With --cluster. Default: the kubeconfig's.")
    @click.option("--context", metavar="NAME", help="With --cluster: the kubeconfig's context.")
    @functools.wraps(command)
    def wrapped(on_cluster: bool, namespace: str | None, context: str | None, **rest: Any) -> Any:
        if (namespace or context) and not on_cluster:
            flag, what = (
                ("-n", "a Kubernetes namespace") if namespace else ("--context", "a kubeconfig's context")
            )
            is_count = (namespace or "").isdigit() and click.get_current_context().info_name == "runs"
            limit = f" For the first {namespace} runs, use --limit {namespace}." * is_count
            raise click.UsageError(f"{flag} names {what}, so it needs --cluster.{limit}")
        if namespace is not None and not re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
            raise click.UsageError(f"{namespace!r} is not the name of a namespace.")
        return command(target=Target(namespace, context) if on_cluster else None, **rest)

    return wrapped


def with_engine(command: Command) -> Command:
    """`-C`, `--store` and the cluster's options, which reach the command as `engine`."""

    @folder
    @shared_store
    @cluster
    @functools.wraps(command)
    def wrapped(folder: Path, store: str | None, target: Target | None, **rest: Any) -> Any:
        return command(engine=engine(folder, target, store), **rest)

    return wrapped
