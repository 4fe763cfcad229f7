"""`trimtab metrics`: prints the curves that a run's tasks logged."""

import csv
import math
import sys
from collections.abc import Mapping

import click

from trimtab.cli import options
from trimtab.cli.views import report, text
from trimtab.cli.views.plain import NoticeView
from trimtab.workflow.api import Engine, metrics
from trimtab.workflow.metrics.curve import Curve, Curves
from trimtab.workflow.metrics.json_lines import STEP

# JSON has no such numbers, and null would look like a step at which nothing was logged.
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


@click.command("metrics")
@options.run
@options.task
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print every point as CSV, with a row for each step.")
@options.with_engine
def metrics_(run: str | None, task: str | None, as_json: bool, as_csv: bool, engine: Engine) -> None:
    """Show the curves that a run's tasks logged, or one task's."""
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    run, task = engine.find(run, task)
    found = metrics.read(engine, run, task, NoticeView().notice)
    if as_json:
        rows = [{name: _for_json(value) for name, value in row.items()} for row in metrics.rows(found)]
        report.print_json({"run": run, "metrics": rows})
    elif as_csv:
        _print_csv(found)
    elif found:
        lines = [[name, metric, *_describe(curve)] for name in found for metric, curve in found[name].items()]
        click.echo(text.table(("TASK", "METRIC", "POINTS", "STEP", "LATEST", "LOWEST", "HIGHEST"), lines))
    if not found and engine.on_cluster and not engine.summary(run).store:
        click.echo(f"{run} has no store, so its metrics are not kept.", err=True)
    elif not found:
        click.echo(text.safe(f"{task or run} has logged no metrics, or gc has removed them."), err=True)


def _for_json(value: object) -> object:
    return _NOT_FINITE[repr(value)] if isinstance(value, float) and not math.isfinite(value) else value


def _print_csv(found: Mapping[str, Curves]) -> None:
    columns = dict.fromkeys(metrics.column_of(name) for curves in found.values() for name in curves)
    writer = csv.DictWriter(sys.stdout, [metrics.TASK, STEP, *columns], lineterminator="\n")
    writer.writeheader()
    writer.writerows(metrics.rows(found))


def _describe(curve: Curve) -> list[str]:
    finite = list(filter(math.isfinite, curve.values))
    bad = len(curve.values) - len(finite)
    return [
        f"{len(curve.values):,}" + (f" ({bad:,} not finite)" if bad else ""),
        f"{curve.steps[-1]:.15g}",
        f"{curve.values[-1]:.6g}",
        *(f"{extreme(finite):.6g}" if finite else "" for extreme in (min, max)),
    ]
