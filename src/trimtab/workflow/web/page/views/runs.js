// The list of runs.

import { changed, go, runPath, url } from "../core/address.js";
import { load } from "../core/data.js";
import { h, redraw } from "../core/dom.js";
import { count } from "../core/format.js";
import { absent, picker } from "../parts/controls.js";
import { filterBar, filters, table, tableQuery } from "../parts/table.js";

const selection = new Set();

function compareButton(data) {
  if (!selection.size) {
    return (
      data.matching > 1 &&
      h("a.button", { href: url("/compare", filters()) }, `Compare all ${count(data.matching)}`)
    );
  }
  const clear = () => {
    selection.clear();
    redraw();
  };
  return [
    h("button.quiet", { onclick: clear }, "Clear the selection"),
    h(
      "a.button.primary",
      { href: url("/compare", { run: [...selection] }) },
      `Compare ${count(selection.size)} selected`,
    ),
  ];
}

function workflowPicker({ workflows }) {
  const { workflow = "" } = filters();
  const choices = [...new Set(["", ...workflows, workflow])].map((name) => [name, name || "All workflows"]);
  return (
    (workflows.length > 1 || workflow) &&
    picker("Workflow", choices, workflow, (name) => go(changed({ workflow: name, sort: null, page: null })))
  );
}

export function runsView() {
  const slot = load("runs", url("/api/runs", tableQuery()), 2000);
  const data = slot.value;
  if (data?.total === 0) {
    const command = load("place", "/api/place", 60_000).value?.cluster
      ? "trimtab run --cluster"
      : "trimtab run";
    return h(
      "div.welcome",
      h("h1", "No runs yet"),
      h("p", "Start one with ", h("code", command), ", and it appears here."),
    );
  }
  return [
    h("div.heading", h("h1", "Runs"), h("div.buttons", data && compareButton(data))),
    h(
      "section.card",
      h("div.toolbar", filterBar(data), data && workflowPicker(data)),
      data
        ? table(data, {
            noun: "Run",
            link: (row) => runPath(row.name),
            selection,
            onselect: redraw,
            progress: true,
          })
        : absent(slot),
    ),
  ];
}
