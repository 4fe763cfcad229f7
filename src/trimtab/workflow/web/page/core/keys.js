// Shortcuts. Everything can also be reached with Tab and Enter.

import { go } from "./address.js";
import { h } from "./dom.js";
import { ask } from "./overlays.js";

function step(by) {
  const stops = [...document.querySelectorAll("[data-stop]")];
  const within = document.activeElement.closest("tr")?.querySelector("[data-stop]") ?? document.activeElement;
  const at = stops.indexOf(within);
  stops[at < 0 ? 0 : at + by]?.focus();
}

const SHORTCUTS = {
  "/": ["Filter the table, or search the log", () => document.querySelector("input[type=search]")?.select()],
  j: ["Next run or task", () => step(1)],
  k: ["Previous run or task", () => step(-1)],
  x: [
    "Select the run, to compare",
    () => document.activeElement.closest("tr")?.querySelector("input")?.click(),
  ],
  r: ["Go to the list of runs", () => go("/")],
  "?": ["Show this list", showShortcuts],
};

export function showShortcuts() {
  const rows = [
    ...Object.entries(SHORTCUTS).map(([key, [does]]) => [key, does]),
    ["← ↑ ↓ →", "Move in the graph, or among a plot's points"],
    ["Enter", "Open it. In a log's search, go to the next match"],
    ["Home End", "In a log, go to its start, or follow its end"],
    ["Esc", "Leave a text box"],
  ];
  const keys = (names) => names.split(" ").map((name) => h("kbd", name));
  ask({
    title: "Keyboard shortcuts",
    body: h(
      "dl.shortcuts",
      rows.map(([names, does]) => [h("dt", keys(names)), h("dd", does)]),
    ),
  });
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("dialog")) return;
  if (event.target.matches("input:is([type=search], [type=text]), select")) {
    if (event.key !== "Escape") return;
    event.target.blur();
  } else if (Object.hasOwn(SHORTCUTS, event.key)) {
    SHORTCUTS[event.key][1]();
  } else {
    return;
  }
  event.preventDefault();
});
