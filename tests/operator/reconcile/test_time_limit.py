"""A reconcile, cleanup or effect that does not end."""

import asyncio
import threading
from datetime import timedelta
from functools import partial

import pytest
from kube.samples import (
    CONFIG_MAP,
    Gadget,
    copy_value,
    gadget,
    operator_of,
    ready_of,
    run_with,
    wait_reason,
    wait_value,
)

from trimtab import Desired, Effect
from trimtab.errors import UserError
from trimtab.operator.reconcile import time_limit
from trimtab.operator.runtime import queue

SHORT = timedelta(seconds=0.3)


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize("stage", ["reconcile", "effect", "cleanup"])
@pytest.mark.parametrize("style", ["def", "async def", "lambda"])
def test_a_stuck_function_frees_the_only_worker_and_its_parent_says_where(cluster, released, style, stage):
    def blocks(parent, _=None):
        if parent.name == "stuck":
            released.wait(60)
        return Desired()

    async def awaits(parent, _=None):
        while parent.name == "stuck" and not released.is_set():
            await asyncio.sleep(0.05)
        return Desired()

    function = {"def": blocks, "async def": awaits, "lambda": lambda *given: awaits(*given)}[style]
    declared = {
        "reconcile": {"reconcile": function},
        "effect": {"reconcile": lambda p, _: Desired(effects=[Effect("call out", partial(function, p))])},
        "cleanup": {"cleanup": function},
    }[stage]
    with run_with(cluster, operator_of(**declared, timeout=SHORT), cluster.kubeconfig, workers=1):
        cluster.apply(gadget("stuck"))
        if stage == "cleanup":
            cluster.wait(Gadget, "stuck")
            cluster.delete(Gadget, "stuck")
        message = wait_reason(cluster, "TimedOut", "stuck")["message"]
        cluster.apply(gadget("other"))
        cluster.wait(Gadget, "other")
        released.set()
        (cluster.wait_gone if stage == "cleanup" else cluster.wait)(Gadget, "stuck")
    line = (blocks if style == "def" else awaits).__code__.co_firstlineno + 2
    assert message.startswith(f"The {stage}") and "did not end within 0.3 s" in message
    assert message.endswith(f"test_time_limit.py:{line}.")


def test_a_parent_recovers_beside_a_hung_thread_which_can_no_longer_write(cluster, released):
    calls, refusals = [], []

    def reconcile(_, context):
        def effect():
            calls.append(1)
            if len(calls) == 1:
                released.wait(60)
                late = context.client.delete("v1/ServiceAccount", "default")
                refusals.append(asyncio.run_coroutine_threadsafe(late, context._loop).exception())

        return Desired(effects=[Effect("call out", effect)])

    cluster.run(operator_of(reconcile, timeout=SHORT, permissions={"serviceaccounts": ["delete"]}))
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    before = len(calls)
    released.set()
    assert "run out of time" in str(cluster.eventually(lambda: refusals)[0])
    cluster.eventually(lambda: len(calls) > before)  # In case the late one undid something.


def test_a_function_that_always_hangs_gets_only_a_few_threads(cluster, released, monkeypatch):
    monkeypatch.setattr(queue, "LONGEST_RETRY_SECONDS", 0.02)
    calls = []

    def reconcile(parent, context):
        calls.append(1)
        released.wait(60)
        return copy_value(parent, context)

    running = cluster.run(operator_of(reconcile, timeout=timedelta(seconds=0.1)))
    cluster.apply(gadget())
    cluster.eventually(lambda: running._runtime._controllers[0].queue.retries > 50)
    assert len(calls) == time_limit.MOST_ABANDONED
    released.set()
    cluster.wait(Gadget, "a")


def test_there_is_a_limit_by_default_and_a_wrong_one_is_refused():
    assert [each.timeout for each in operator_of()._reconcilers.values()] == [timedelta(minutes=5)]
    for wrong in (30, timedelta(0)):
        with pytest.raises(UserError, match="timeout must be a timedelta above zero"):
            operator_of(timeout=wrong)


@pytest.fixture
def hangs(cluster, released, monkeypatch):
    """Runs an operator that hangs on a value that begins with "hang". Returns a wait for it to give up."""
    monkeypatch.setattr(queue, "LONGEST_RETRY_SECONDS", 0.02)

    def reconcile(parent, context):
        if parent.spec.value.startswith("hang"):
            released.wait(60)
        return copy_value(parent, context)

    def hang(value, count):
        cluster.apply(gadget(value=value))
        parent = cluster.wait(Gadget, "a", lambda a: f"{count} calls still hang" in ready_of(a).message)
        return ready_of(parent).message

    cluster.run(operator_of(reconcile, cleanup=lambda *_: None, timeout=timedelta(seconds=0.1)))
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    return hang


def test_a_parent_that_is_mended_is_reconciled_beside_its_hung_threads(cluster, hangs):
    assert "change or delete this object, or restart the operator" in hangs("hang", 3)
    cluster.apply(gadget(value="mended"))
    wait_value(cluster, "a", "mended")
    cluster.delete(CONFIG_MAP, "a")
    wait_value(cluster, "a", "mended")


def test_changes_get_only_so_many_threads_and_the_parent_can_still_be_deleted(cluster, hangs, monkeypatch):
    monkeypatch.setattr(time_limit, "MOST_IN_ALL", 4)
    hangs("hang", 3)
    assert hangs("hang again", 4).endswith("To try again now, restart the operator.")
    cluster.delete(Gadget, "a")
    cluster.wait_gone(Gadget, "a")
