"""A day's experiments in Chromium and Firefox: the page shows the whole answer, or says what it lacks."""

import re
import shutil
import signal

import pytest
from playwright.sync_api import expect
from support import in_process
from support.browser import Ui, box, download
from support.firefox import firefox
from support.project import Project
from support.s3 import url_of

pytestmark = pytest.mark.xdist_group("experiments")
WORKFLOW = """
    name: an-experiment-with-a-long-name
    params: {rate: 1, optimizer: adam, loss: 1, score: 0}
    tasks:
      train:
        run: |
          echo training at $rate; echo a,b > table.csv
          seq -f '{"loss": %g}' 3 >> "$TRIMTAB_METRICS"
          (echo accuracy=0.95; seq -f "layer%g=$score" 24) > "$TRIMTAB_RESULTS"
        outputs: [table.csv]
      fold: {matrix: {k: 2}, run: echo error=$k$rate > "$TRIMTAB_RESULTS"}
      evaluate:
        needs: [train]
        run: echo '{"accuracy":' $score ', "macro avg":{"loss":' $loss '}}' > "$TRIMTAB_RESULTS"
"""
# The first two have a mean on a log axis. The last two are tied in the plot, and nearly so in their score.
TRIALS = [
    (1, "adam", 0.001, 0.55),
    (1, "adam", 10, 0.099),
    (2, "adam", 0.01, 0.9123456789),
    (2, "sgd", 0.01, 0.9123457123),
]
# Whether the name and its heading start at one place and are on top there, when scrolled to the right.
NAMES_STAY_UNDER_THEIR_HEADING = """(() => {
    document.querySelector(".scroller").scrollLeft = 600;
    const cells = ["thead th.name", "tbody .name"].map((selector) => document.querySelector(selector));
    const [heading, name] = cells.map((cell) => cell.getBoundingClientRect());
    const isOnTop = (cell, box) => cell.contains(document.elementFromPoint(box.x + 20, box.y + 10));
    return heading.x === name.x && name.x >= 0 && name.right < innerWidth / 2
        && isOnTop(cells[0], heading) && isOnTop(cells[1], name);
})()"""
FITS_THE_WINDOW = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """The project, and its runs in the order of the trials."""
    with Project(tmp_path_factory.mktemp("day") / "project") as project:
        project.workflow(WORKFLOW)
        flags = ([f"-prate={r}", f"-poptimizer={o}", f"-ploss={x}", f"-pscore={s}"] for r, o, x, s in TRIALS)
        yield project, [in_process.command(project, "run", "--json", *each).json["run"] for each in flags]


@pytest.fixture
def ui(day):
    started = Ui(day[0])
    yield started
    started.stop()


def test_the_list_filters_as_when_does_and_says_what_it_hides(day, page, ui):
    overfitted, poor, good, best = day[1]
    names, search = page.locator("tbody .name a"), page.get_by_label("Filter")
    search.fill("accuracy>0.7")
    expect(page.get_by_role("alert")).to_contain_text('Write "evaluate.accuracy" or "train.accuracy"')
    expect(names).to_have_count(0)
    search.fill("evaluate.accuracy> 0.7")
    expect(names).to_have_text([best, good])
    expect(page.locator("tbody .results.first")).to_have_text(["0.91234571", "0.91234568"])
    search.fill("evaluate.accuracy>0,7")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 0.7?")
    search.fill("${evaluate.macro avg.loss} > 1")
    expect(names).to_have_text([poor])

    page.goto("/runs/?sort=layer24")
    expect(names).to_have_text([poor, overfitted, good, best])
    expect(page.locator("[aria-sort=ascending]")).to_have_text("train.layer24")
    expect(page.locator(".footnote")).to_contain_text(re.compile("6 more columns are not shown.*of a matrix"))
    page.get_by_role("link", name="Show more columns").click()
    expect(page.locator("thead .results")).to_have_count(27)
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate(NAMES_STAY_UNDER_THEIR_HEADING) and page.evaluate(FITS_THE_WINDOW)

    assert page.goto("/run/oops").status == 404
    page.get_by_role("link", name="Go to the list of runs").click()
    expect(names).to_have_count(4)
    ui.started.process.send_signal(signal.SIGSTOP)
    try:
        search.fill("sgd")
        expect(page.get_by_role("alert")).to_contain_text('may be suspended. Type "fg"')
        expect(names).to_have_count(0)
    finally:
        ui.started.process.send_signal(signal.SIGCONT)
    expect(names).to_have_text([best])
    expect(page.get_by_role("alert")).to_have_count(0)
    ui.stop()
    search.fill("adam")
    expect(page.get_by_role("alert")).to_contain_text("Start it again")
    expect(names).to_have_count(0)


def test_a_comparison_outlives_a_run_and_each_dot_has_its_own_colour_and_link(day, page):
    project, (first, second, good, best) = day
    shutil.copytree(project / f".trimtab/runs/{first}", removed := project / ".trimtab/runs/removed")
    (removed / "run.json").write_text((removed / "run.json").read_text().replace(first, "removed"))
    page.goto(f"/compare?run={good}&run=removed&run={best}")
    expect(page.get_by_role("heading", level=1)).to_have_text("Compare 3 runs")
    shutil.rmtree(removed)
    page.get_by_label("Only what differs").check()
    expect(page.locator(".banner")).to_contain_text("There is no run named removed")
    accuracy = page.get_by_role("row", name="evaluate.accuracy").locator(".value")
    expect(accuracy).to_have_text(["0.91234568", "0.91234571+3.34e-08"])

    address = "/compare?y=results.evaluate.macro+avg.loss&x=params.rate&color=params.optimizer"
    page.goto(address)
    expect(page.locator(".canvas").first).to_contain_text("loss (log scale)")

    def places(selector):
        path = page.locator(selector).get_attribute("d")
        return [(float(x), float(y)) for x, y in re.findall(r"([\d.]+) ([\d.]+)", path)]

    low, high, tied = places("[data-series='0'] .points")
    # 5.0005 is 3.7 of the 4 powers of ten from 0.001 to 10.
    mean = places("[data-series='0'] .join")[0]
    assert (low[1] - mean[1]) / (low[1] - high[1]) == pytest.approx(3.699 / 4, abs=0.005)
    [other] = places("[data-series='1'] .points")
    assert abs(other[0] - tied[0]) >= 8
    for (x, y), run in ((tied, good), (other, best)):
        page.locator(".canvas").first.click(position={"x": x, "y": y})
        expect(page.get_by_role("heading", level=1)).to_have_text(run)
        page.go_back()
    # With no colors to move them apart, tied runs still get a dot each.
    page.get_by_label("Color").select_option("none")
    expect(page.locator(".legend:not(.curves *)")).to_have_count(0)
    assert len(set(places(".points"))) == 4
    page.get_by_role("link", name="highest 10").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(second)


def test_a_teammate_finds_tags_and_downloads_runs_on_a_store(project, other_project, bucket, browser):
    other_project.workflow(WORKFLOW)
    store = ("--store", url_of(bucket))
    poor, good = (other_project.run(f"-pscore={score}", *store).json["run"] for score in (0.5, 0.8))
    ui = Ui(project, *store)
    with ui.visit(browser) as page:
        expect(page.locator("tbody .name a")).to_have_text([good, poor])
        page.get_by_role("link", name="Compare all 2").click()
        expect(page.get_by_role("row", name="evaluate.accuracy")).to_contain_text("0.80.5")
        expect(page.get_by_role("row", name="fold[k=1].error").locator(".value")).to_have_text(["11", "11"])
        for run in (poor, good):
            page.goto(f"/runs/{run}")
            page.get_by_label("Add a tag").fill("best")
            page.keyboard.press("Enter")
            if run == good:
                expect(page.get_by_role("dialog")).to_contain_text(f"It names {poor} now")
                page.get_by_role("button", name="Move it").click()
            expect(page.get_by_label("Remove the tag best")).to_be_visible()
        page.goto("/?q=tag == best")
        expect(page.locator("tbody .name")).to_have_text([f"{good}best"])
        page.goto("/runs/best")
        box(page, "train").click()
        expect(page.get_by_role("region", name="Log")).to_have_text("training at 1")
        page.get_by_role("link", name="Curves").click()
        expect(page.get_by_role("figure", name="loss")).to_contain_text("3 points")
        page.get_by_role("link", name="Outputs").click()
        assert download(page, "Download table.csv").path().read_text() == "a,b\n"
        page.goto(f"/runs/{good}")
        page.get_by_label("Remove the tag best").click()
        expect(page.locator(".tag")).to_have_count(0)
    ui.stop()


def test_every_view_works_in_firefox(day, ui, tmp_path):
    _, (_, _, good, best) = day
    with firefox(tmp_path / "firefox") as tab:
        tab.goto(f"{ui.origin}/?token=old")
        tab.expect("[role=alert]", "Open the address it printed")
        tab.goto(ui.address)
        tab.expect("tbody .name", best)
        tab.press("/", *"accuracy > 0.7")
        tab.expect("[role=alert]", "is ambiguous")
        tab.goto(f"{ui.origin}/?q=evaluate.accuracy > 0.7")
        tab.expect("tbody .name", [best, good])
        tab.resize(420, 800)
        assert tab.evaluate(NAMES_STAY_UNDER_THEIR_HEADING) and tab.evaluate(FITS_THE_WINDOW)
        tab.resize(1280, 1000)

        tab.click("a", "Compare all 2")
        tab.expect(".differs", "evaluate.accuracy0.912345710.91234568")
        tab.expect(".sides th", "fold[k=1].error")
        tab.expect(".curves .legend a", [best, good])
        tab.expect(".extremes", "highest")
        tab.evaluate("document.querySelector('.canvas').focus()")
        tab.press("ArrowUp")
        tab.expect(".tip b", [best])
        tab.press("Enter")
        tab.expect("h1", [best])

        tab.click(".box", "fold")
        tab.expect(".task tbody .name", ["fold[k=0]", "fold[k=1]"])
        tab.expect(".task .extremes", "highest 12")
        tab.click(".box", "train")
        tab.expect("[aria-label=Log]", "training at 2")
        tab.press("/", *"TRAIN")
        tab.expect(".found", "1 line")
        tab.click(".tabs a", "Curves")
        tab.expect(".chart figcaption", "3 points")
        assert tab.evaluate("document.querySelector('.chart .raw').getBBox().height") > 100
        tab.click(".tabs a", "Outputs")
        tab.expect("[aria-label=Preview] th", ["a", "b"])
        tab.click(".tabs a", "Timeline")
        tab.expect("a.line", "evaluate")
        assert tab.evaluate("document.querySelector('.track .ran').getBoundingClientRect().width") > 0
        tab.click(".tabs a", "Tasks")
        tab.expect("tbody .name", ["train", "fold[k=0]", "fold[k=1]", "evaluate"])

        colour = "getComputedStyle(document.body).backgroundColor"
        light = tab.evaluate(colour)
        tab.click("[aria-label^=Switch]")
        assert (light, tab.evaluate(colour)) == ("rgb(245, 246, 248)", "rgb(14, 17, 22)")
        tab.press("?")
        tab.expect("dialog[open] h2", ["Keyboard shortcuts"])
        tab.goto(f"{ui.origin}/nowhere/")
        tab.expect("h1", ["There is no page at this address"])
        tab.click("a", "Go to the list of runs")
        tab.expect("tbody .name", best)
        ui.stop()
        tab.expect("[role=alert]", "Start it again")
        assert not tab.problems
