// Several runs: a plot of a result across them, and their params and results side by side.

import { changed, go, here, runPath, url } from "../core/address.js";
import { load } from "../core/data.js";
import { h } from "../core/dom.js";
import { ago, compactAmong, count, moment, plural, sentence, took } from "../core/format.js";
import { comparedCurves } from "../curves/view.js";
import { absent, pager } from "../parts/controls.js";
import { difference } from "../parts/diff.js";
import { axes, plot } from "../parts/plot.js";
import { mark } from "../parts/states.js";
import { filters } from "../parts/table.js";
import { tagList } from "../parts/tags.js";

function line({ name, differs, values, changes }) {
  const compact = compactAmong(values);
  const cell = (value, index) =>
    value == null
      ? h("td.muted", "–")
      : h(
          "td.value",
          { title: value },
          compact(value),
          changes[index] &&
            h("small", { title: "Difference from the first column" }, changes[index].replace(/^-/, "−")),
        );
  return h(
    "tr",
    { key: name, class: differs && "differs" },
    h("th", { scope: "row" }, name),
    values.map(cell),
  );
}

function section(title, { lines, runs }) {
  const own = lines.filter(({ part }) => part === title.toLowerCase());
  return (
    own.length > 0 &&
    h(
      "tbody",
      { key: title },
      h("tr.section", h("th", { scope: "rowgroup" }, title), h("td", { colspan: runs.length })),
      own.map(line),
    )
  );
}

/** Says what the comparison lacks. */
function warnings({ missing, failures, unread }) {
  const banner = (...text) =>
    h("div.banner", { "data-state": "disrupted", role: "status" }, mark("disrupted"), h("p", text));
  const kept = here()
    .all("run")
    .filter((name) => !missing.includes(name));
  return [
    missing.length > 0 &&
      banner(
        `There is no run named ${missing.join(" or ")}, so this compares the others. `,
        h("a", { href: changed({ run: kept }) }, "Dismiss"),
      ),
    failures.map((failure) => banner(sentence(failure))),
    unread > failures.length &&
      banner(
        `Of ${plural(unread, "run")} on other pages, only the results in the list of runs are compared. `,
        "A result that is not in the list may differ there. Compare at most 100 runs to have them all read.",
      ),
  ];
}

function sideBySide(data) {
  const { runs } = data;
  if (!runs.length) return h("p.empty", "No run matches.");
  const onlyDifferences = here().query.only === "differences";
  const onchange = ({ target }) => go(changed({ only: target.checked ? "differences" : null, lines: null }));
  const fact = (label, cell) => h("tr", h("th", { scope: "row" }, label), runs.map(cell));
  const name = (run) =>
    h(
      "th.name",
      { scope: "col" },
      h("a", { href: runPath(run.name), "data-stop": "" }, mark(run.state), h("span", run.name)),
      tagList(run.tags),
    );
  return [
    h(
      "div.toolbar",
      h("label", h("input", { type: "checkbox", checked: onlyDifferences, onchange }), "Only what differs"),
      data.pages > 1 &&
        h("span.muted", `All ${count(data.matching)} runs count, and each page starts with the first run.`),
    ),
    h(
      "div.scroller",
      h(
        "table.rows.sides",
        h("thead", h("tr", h("td"), runs.map(name))),
        h(
          "tbody",
          new Set(runs.map((run) => run.user)).size > 1 && fact("User", (run) => h("td.muted", run.user)),
          fact("Started", (run) => h("td.muted", { title: moment(run.started) }, ago(run.started))),
          fact("Time", (run) => h("td.muted", took(run))),
        ),
        section("Params", data),
        section("Results", data),
      ),
    ),
    onlyDifferences && !data.lines.length && h("p.empty", "No param or result differs."),
    pager(data.linePages, "lines", {}, "Rows"),
    pager(data, "page", {}, "Runs"),
  ];
}

export function compareView() {
  const { page, lines, only } = here().query;
  const run = here().all("run");
  const chosen = run.length ? { run } : filters();
  const slot = load("compare", url("/api/compare", { ...chosen, page, lines, only }), 5000);
  const points = load("compare plot", url("/api/plot", { ...chosen, ...axes() }), 5000);
  const matching = Object.values({ ...chosen, run: null, sort: null })
    .filter(Boolean)
    .join(", ");
  return [
    h(
      "div.heading",
      h("h1", slot.value ? `Compare ${plural(slot.value.matching, "run")}` : "Compare"),
      matching && h("p.notes", matching),
    ),
    slot.value && warnings(slot.value),
    !slot.error && h("section.card", { key: "plot" }, plot(points, { link: runPath })),
    !slot.error && comparedCurves(chosen),
    h("section.card", { key: "sides" }, slot.value ? sideBySide(slot.value) : absent(slot)),
    difference(slot.value),
  ];
}
