from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from trimtab.testing import reconcile_once

from .app import Target, TimeScale, TimeScaleSpec, Window, operator

SAMPLE = yaml.safe_load(Path(__file__).with_name("sample.yaml").read_text())
ALWAYS = {"start": "00:00", "end": "00:00"}


def scale(*windows, name="hours", kind="Deployment", zone="UTC"):
    spec = TimeScaleSpec(target=Target(kind=kind, name="web"), time_zone=zone, replicas=1, windows=windows)
    return TimeScale(name=name, spec=spec)


def workload(kind="Deployment"):
    pod = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": pod}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec}


def follow(parent, start, wakes):
    """Each moment at which the operator would run, in UTC, and the size that it would set."""
    now, seen = datetime.fromisoformat(f"{start}Z"), []
    for _ in range(wakes + 1):
        outcome = reconcile_once(operator, parent, related=[workload()], now=now)
        seen.append((f"{now:%m-%d %H:%M}", outcome.children["Deployment/web"]["spec"]["replicas"]))
        now = outcome.desired.wake
    return seen


def wait_for_size(cluster, replicas, kind="Deployment"):
    return cluster.wait(f"apps/v1/{kind}", "web", lambda live: live["spec"]["replicas"] == replicas)


def open_window(cluster, in_seconds):
    start = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=in_seconds)
    end = start + timedelta(hours=1)
    cluster.apply(scale(Window(start=f"{start:%H:%M:%S}", end=f"{end:%H:%M:%S}", replicas=5)))
    return start


def test_it_wakes_only_at_boundaries_through_a_weekend_that_starts_summer_time():
    assert follow(SAMPLE, "2026-03-27T12:00", 5) == [
        ("03-27 12:00", 5),
        ("03-27 17:00", 1),  # Friday, 18:00 in Berlin.
        ("03-28 21:00", 0),
        ("03-29 04:00", 1),  # This night is an hour short.
        ("03-30 06:00", 5),
        ("03-30 16:00", 1),  # 18:00 again.
    ]


def test_it_wakes_only_at_boundaries_through_a_weekend_that_ends_summer_time():
    assert follow(SAMPLE, "2026-10-23T12:00", 4) == [
        ("10-23 12:00", 5),
        ("10-23 16:00", 1),
        ("10-24 20:00", 0),
        ("10-25 05:00", 1),  # This night is an hour longer.
        ("10-26 07:00", 5),
    ]


def test_a_start_that_the_clocks_skip_comes_when_they_jump():
    early = scale(Window(start="02:30", end="03:15", replicas=5), zone="Europe/Berlin")
    assert follow(early, "2026-03-29T00:00", 3)[1:] == [
        ("03-29 01:00", 5),
        ("03-29 01:15", 1),
        ("03-30 00:30", 5),
    ]


def test_a_window_in_the_repeated_hour_opens_once():
    early = scale(Window(start="02:15", end="02:45", replicas=5), zone="Europe/Berlin")
    assert follow(early, "2026-10-25T00:00", 3)[1:] == [
        ("10-25 00:15", 5),
        ("10-25 00:45", 1),
        ("10-26 01:15", 5),
    ]
    assert follow(early, "2026-10-25T01:30", 0) == [("10-25 01:30", 1)]  # 02:30 for the second time.


def test_the_first_of_overlapping_windows_counts_and_a_weekly_one_comes_round():
    lunch = Window(days=["Mon"], start="12:00", end="13:00", replicas=9)
    monday = Window(days=["Mon"], **ALWAYS, replicas=3)
    assert follow(scale(lunch, monday), "2026-06-01T11:00", 4) == [
        ("06-01 11:00", 3),
        ("06-01 12:00", 9),
        ("06-01 13:00", 3),
        ("06-02 00:00", 1),
        ("06-08 00:00", 3),
    ]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_it_holds_the_replicas_and_nothing_else(cluster, kind):
    cluster.run(operator)
    cluster.apply(scale(Window(**ALWAYS, replicas=5), kind=kind))
    waiting = cluster.wait(TimeScale, "hours", lambda hours: hours.conditions)
    assert waiting.conditions[0].message == f"{kind}/web does not exist"

    before = cluster.apply(workload(kind))
    live = wait_for_size(cluster, 5, kind)
    assert live["spec"] == before["spec"] | {"replicas": 5}
    ours = [entry for entry in live["metadata"]["managedFields"] if entry["manager"].startswith("timescale")]
    assert [entry["fieldsV1"] for entry in ours] == [{"f:spec": {"f:replicas": {}}}]

    cluster.patch(f"apps/v1/{kind}", "web", {"spec": {"replicas": 7}})
    wait_for_size(cluster, 5, kind)
    cluster.delete(TimeScale, "hours")
    cluster.wait_gone(TimeScale, "hours")
    left = cluster.get(f"apps/v1/{kind}", "web")
    assert left["spec"]["replicas"] == 5
    assert "ownerReferences" not in left["metadata"]


def test_a_boundary_wakes_it(cluster):
    cluster.run(operator)
    cluster.apply(workload())
    start = open_window(cluster, in_seconds=2)
    wait_for_size(cluster, 5)
    assert datetime.now(UTC) >= start


def test_a_boundary_that_passed_while_it_was_down_is_not_missed(cluster):
    cluster.apply(workload())
    for seconds in (2, 10, 60):  # A busy machine may need longer to stop it in time.
        with cluster.run(operator):
            start = open_window(cluster, in_seconds=seconds)
            cluster.wait(TimeScale, "hours")
        if datetime.now(UTC) < start:
            break
    cluster.eventually(lambda: datetime.now(UTC) > start)
    assert cluster.get("apps/v1/Deployment", "web")["spec"]["replicas"] == 1

    cluster.run(operator)
    wait_for_size(cluster, 5)
    hours = cluster.wait(TimeScale, "hours", lambda hours: hours.status.replicas == 5)
    assert hours.status.next_boundary == start + timedelta(hours=1)
    cluster.eventually(lambda: any("from 1 to 5" in event["message"] for event in cluster.events("hours")))


def test_a_rival_or_an_unknown_time_zone_is_reported_and_scales_nothing(cluster):
    cluster.run(operator)
    cluster.apply(workload())
    cluster.apply(scale(Window(**ALWAYS, replicas=5), name="first"))
    cluster.apply(scale(Window(**ALWAYS, replicas=9), name="second"))
    cluster.apply(SAMPLE | {"spec": SAMPLE["spec"] | {"timeZone": "Berlin"}})
    cluster.wait(TimeScale, "second", lambda second: second.conditions[0].reason == "Conflict")
    typo = cluster.wait("examples.trimtab.dev/v1/TimeScale", "office-hours", lambda typo: typo["status"])
    assert '"Berlin" is not an IANA time zone' in typo["status"]["conditions"][0]["message"]
    wait_for_size(cluster, 5)

    cluster.delete(TimeScale, "first")
    wait_for_size(cluster, 9)


def test_a_plan_is_truthful(cluster, plan):
    def always(replicas):
        spec = SAMPLE["spec"] | {"windows": [ALWAYS | {"replicas": replicas}]}
        return SAMPLE | {"metadata": {"name": "hours", "namespace": cluster.namespace}, "spec": spec}

    cluster.run(operator)
    cluster.apply(workload())
    cluster.apply(always(5))
    cluster.wait(TimeScale, "hours")
    assert plan().changes == set()

    predicted = plan(always(8))
    assert predicted.changes == {"update Deployment/web", "update TimeScale/hours"}
    cluster.apply(always(8))
    predicted.comes_true()
    wait_for_size(cluster, 8)
