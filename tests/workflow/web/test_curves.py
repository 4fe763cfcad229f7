"""The page draws what tasks log while they run, and lays instances and runs over each other."""

import re

import pytest
from playwright.sync_api import expect
from support.in_process import command

WORKFLOW = """
    params: {last: 1}
    tasks:
      train:
        matrix: {scale: [1, 10]}
        run: |
          log() { echo "{\\"step\\": $1, \\"loss\\": $2}" >> "$TRIMTAB_METRICS"; }
          log 1 ${scale}00; log 2 ${scale}0
          until test -e go; do sleep 0.05; done
          log 3 $last; log 4 NaN
"""


def heights(line):
    return [float(y) for y in re.findall(r"[ML][\d.]+ ([\d.]+)", line.get_attribute("d"))]


def test_curves_grow_while_a_task_runs_and_can_be_overlaid_smoothed_and_put_on_a_log_scale(project, page):
    project.workflow(WORKFLOW)
    started = project.start("run", "--json")
    page.locator("tbody .name a").click()
    chart = page.get_by_role("figure", name="loss")
    expect(chart).to_contain_text("4 points")
    expect(page.locator(".curves .legend a")).to_have_text(["[scale=1]", "[scale=10]"])
    (project / "go").touch()
    expect(chart).to_contain_text(re.compile("2 NaN or infinite.*8 points"))
    first = started.finish().json["run"]

    page.get_by_role("link", name="[scale=1]", exact=True).click()
    expect(chart).to_contain_text("4 points")
    top, middle, bottom = heights(chart.locator(".raw"))
    assert (middle - top) / (bottom - top) == pytest.approx(90 / 99, abs=0.01)
    page.get_by_label("Log scale").check()
    page.get_by_label("Smoothing").fill("0.5")
    trend = heights(chart.locator(".trend"))
    top, middle, bottom = heights(chart.locator(".raw"))
    assert (middle - top) / (bottom - top) == pytest.approx(0.5, abs=0.01)
    assert trend[0] == top and top < trend[1] < middle

    second = command(project, "run", "--json", "-plast=2").json["run"]
    page.goto(f"/compare?run={first}&run={second}")
    labels = [f"{run}[scale={scale}]" for run in (first, second) for scale in (1, 10)]
    expect(page.locator(".curves .legend a")).to_have_text(labels)
    expect(page.get_by_role("figure", name="train.loss").locator(".raw")).to_have_count(4)
