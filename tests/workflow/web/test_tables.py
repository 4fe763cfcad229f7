"""What the list, the comparison and the plot say of rows, and of what they leave out."""

from trimtab.errors import UserError
from trimtab.workflow.core.rows import Row
from trimtab.workflow.web import compare, plot, table
from trimtab.workflow.web.run_list import Chosen


def row(name, params=None, results=None, **facts):
    known = {"workflow": "w", "state": "succeeded", "started": 1.0, "seconds": 2.0}
    return Row(name=str(name), params=params or {}, results=results or {}, **known | facts)


def test_the_list_shows_the_columns_that_it_is_sorted_and_filtered_by_and_counts_the_rest():
    rows = [row(n, {}, {f"t.r{i}": str(n * i) for i in range(1, 31)}) for n in (1, 2, 3)]
    listed = table.describe(rows, {"sort": "-r30", "q": "r29 > 29"})
    assert (listed["sort"], listed["results"][:3]) == ("results.t.r30", ["t.r30", "t.r29", "t.r1"])
    assert [found.results["t.r30"] for found in listed["rows"]] == ["90", "60"] and listed["hidden"] == 8
    everything = table.describe(rows, {"columns": "all"})
    assert (len(everything["results"]), everything["hidden"]) == (30, 0)


def test_a_name_is_ambiguous_only_within_the_chosen_workflow():
    rows = [row("a", {}, {"test.loss": "1"}), row("b", {}, {"fit.loss": "2"}, workflow="other")]
    refused = table.describe(rows, {"q": "loss > 0"})
    assert "ambiguous" in refused["problem"] and not refused["rows"]
    assert [found.name for found in table.describe(rows, {"q": "loss > 0", "workflow": "w"})["rows"]] == ["a"]


def compared(rows, read=lambda found: found.results, **query):
    described = compare.describe(Chosen(rows, []), query, read)
    return described, {line["name"]: line for line in described["lines"]}


def test_what_differs_and_by_how_much_is_the_same_on_every_page():
    rows = [
        row(n, {"same": "1", "late": str(n // 12)}, {"t.score": str(2**60 + n * 1001)}) for n in range(14)
    ]
    for page in "12":
        described, lines = compared(rows, page=page, only="differences")
        assert list(lines) == ["late", "t.score"]
    assert [run.name for run in described["runs"]] == ["0", "12", "13"]
    assert lines["t.score"]["changes"] == [None, "+12012", "+13013"]


def test_a_difference_is_found_past_the_first_page_of_results():
    rows = [row(n, {}, {f"t.r{i}": str(n * (i == 700)) for i in range(701)}) for n in (0, 1)]
    assert list(compared(rows, only="differences")[1]) == ["t.r700"]
    described, lines = compared(rows, lines="3")
    assert described["linePages"]["matching"] == 701 and "t.r700" in lines


def test_a_result_of_runs_that_were_not_read_is_never_called_the_same():
    rows = [row(n, {}, {"t.a": "1"}, matrix_results=True) for n in range(101)]
    described, lines = compared(rows, lambda _: {"t.a": "1", "m[i=0].b": "2"}, only="differences")
    assert (described["unread"], list(lines), lines["m[i=0].b"]["differs"]) == (89, ["m[i=0].b"], None)
    assert not compared(rows[:100], lambda _: {"t.a": "1", "m[i=0].b": "2"}, only="differences")[1]


def test_a_run_that_cannot_be_read_is_named_and_the_others_are_compared():
    def read(found):
        if found.name == "b":
            raise UserError("it is damaged.")
        return found.results

    described, lines = compared([row(name, {}, {"t.a": value}) for name, value in ("a1", "b2")], read)
    assert described["failures"] == ["The results of b could not be read: it is damaged."]
    assert lines["t.a"]["values"] == ["1", "2"]


def test_a_plot_counts_what_is_no_number_and_a_sample_keeps_the_extremes():
    given = [("1e-3", "10"), ("0.01", "9"), ("slow", "NaN"), ("1", "1e999")]
    described = plot.describe(
        [row(r, {"rate": r}, {"t.loss": loss}) for r, loss in given], {"y": "results.x"}
    )
    assert described["points"] == [("1e-3", 0.001, 10, None), ("0.01", 0.01, 9, None)]
    assert (described["rows"], described["measured"], described["refused"]) == (4, 2, ["results.x"])
    many = [row(n, {"n": str(n)}, {"t.loss": str(n * 7 % 10_009)}) for n in range(10_009)]
    losses = [loss for _, _, loss, _ in plot.describe(many, {})["points"]]
    assert (len(losses), min(losses), max(losses)) == (10_000, 0, 10_008)


def test_a_plot_draws_a_result_that_its_menu_has_no_room_for_and_never_reuses_a_colour():
    rows = [row(n, {"p": str(n)} if n else {}, {f"t.r{i}": str(n) for i in range(400)}) for n in range(9)]
    described = plot.describe(rows, {"y": "results.t.r399"})
    assert (described["y"], described["moreChoices"], described["colors"]) == ("results.t.r399", 99, [])
    assert plot.describe(rows[:8], {})["colors"] == ["params.p"]
