from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from trimtab import Desired, Operator
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.cache.cache import Cache
from trimtab.operator.reconcile.reconciliation import ReconcileResult
from trimtab.operator.runtime.controller import Controller
from trimtab.operator.runtime.metrics import Metrics


def measured(*kinds):
    operator = Operator("measured")
    for kind in kinds:
        operator.reconciler(kind)(lambda parent, context: Desired())
    declared = declaration_of(operator)
    controllers = [Controller(each, Cache(declared), None, None) for each in declared.reconcilers.values()]
    return controllers, Metrics(controllers, 1, SimpleNamespace(answers={}), None)


def counts(metrics, name, label):
    families = text_string_to_metric_families(metrics.render().decode())
    samples = [s for family in families for s in family.samples if s.name == f"controller_runtime_{name}"]
    return {sample.labels[label]: sample.value for sample in samples if sample.value}


def test_a_failure_counts_as_an_error_even_if_the_reconcile_set_a_timer():
    (controller,), metrics = measured("v1/ConfigMap")
    for outcome in ("error", "error", "success"):
        controller.on_result(ReconcileResult(outcome, wake_in=60), 0.1)
    assert counts(metrics, "reconcile_total", "result") == {"error": 2, "requeue_after": 1}
    assert counts(metrics, "reconcile_errors_total", "controller") == {"configmap": 2}


def test_kinds_of_one_name_in_two_groups_are_both_counted():
    controllers, metrics = measured("a.example/v1/Gate", "b.example/v1/Gate", "v1/Secret")
    for controller in controllers:
        controller.on_result(ReconcileResult("success"), 0.1)
    expected = {"gate.a.example": 1, "gate.b.example": 1, "secret": 1}
    assert counts(metrics, "reconcile_total", "controller") == expected
