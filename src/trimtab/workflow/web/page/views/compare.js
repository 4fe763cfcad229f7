// Several runs: a plot of a result across them, and their params and results side by side.

import { changed, go, here, runPath, url } from "../core/address.js";
import { load } from "../core/data.js";
import { h } from "../core/dom.js";
import { ago, compact, isNumber, moment, plural, took } from "../core/format.js";
import { absent, pager } from "../parts/controls.js";
import { axes, plot } from "../parts/plot.js";
import { mark } from "../parts/states.js";
import { filters } from "../parts/table.js";

/** How far a result lies from the first run's. */
function change(value, first) {
  if (!isNumber(value) || !isNumber(first) || +value === +first) return null;
  const difference = +(value - first).toPrecision(3);
  return h(
    "small",
    { title: "Difference from the first column" },
    `${difference > 0 ? "+" : "−"}${Math.abs(difference)}`,
  );
}

function section(title, entries, width, onlyDifferences) {
  const shown = entries.filter(([, differs]) => differs || !onlyDifferences);
  const cell = (value, first) =>
    value == null
      ? h("td.muted", "–")
      : h("td.value", { title: value }, compact(value), title === "Results" && change(value, first));
  const row = ([name, differs, values]) =>
    h(
      "tr",
      { key: name, class: differs && "differs" },
      h("th", { scope: "row" }, name),
      values.map((value) => cell(value, values[0])),
    );
  return (
    shown.length > 0 &&
    h(
      "tbody",
      { key: title },
      h("tr.section", h("th", { colspan: width + 1, scope: "rowgroup" }, title)),
      shown.map(row),
    )
  );
}

function sideBySide(data) {
  const { runs } = data;
  if (!runs.length) return h("p.empty", "No run matches.");
  const onlyDifferences = here().query.only === "differences";
  const onchange = ({ target }) => go(changed({ only: target.checked ? "differences" : null }));
  const fact = (label, cell) => h("tr", h("th", { scope: "row" }, label), runs.map(cell));
  const name = (run) =>
    h(
      "th.name",
      { scope: "col" },
      h("a", { href: runPath(run.name), "data-stop": "" }, mark(run.state), h("span", run.name)),
    );
  return [
    h(
      "div.toolbar",
      h("label", h("input", { type: "checkbox", checked: onlyDifferences, onchange }), "Only what differs"),
    ),
    h(
      "div.scroller",
      h(
        "table.rows.sides",
        h("thead", h("tr", h("td"), runs.map(name))),
        h(
          "tbody",
          fact("Started", (run) => h("td.muted", { title: moment(run.started) }, ago(run.started))),
          fact("Time", (run) => h("td.muted", took(run))),
        ),
        section("Params", data.params, runs.length, onlyDifferences),
        section("Results", data.results, runs.length, onlyDifferences),
      ),
    ),
    pager(data),
  ];
}

export function compareView() {
  const chosen = { run: here().all("run"), ...filters() };
  const slot = load("compare", url("/api/compare", { ...chosen, page: here().query.page }), 5000);
  const points = load("compare plot", url("/api/plot", { ...chosen, ...axes() }), 5000);
  const matching = Object.values({ ...filters(), sort: null })
    .filter(Boolean)
    .join(", ");
  return [
    h(
      "div.heading",
      h("h1", slot.value ? `Compare ${plural(slot.value.matching, "run")}` : "Compare"),
      matching && h("p.notes", matching),
    ),
    !slot.error && h("section.card", { key: "plot" }, plot(points, { link: runPath })),
    h("section.card", { key: "sides" }, slot.value ? sideBySide(slot.value) : absent(slot)),
  ];
}
