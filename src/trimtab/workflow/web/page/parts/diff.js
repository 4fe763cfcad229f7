// What differs between two runs besides their params and results: code, data, packages and hardware.

import { url } from "../core/address.js";
import { load } from "../core/data.js";
import { h } from "../core/dom.js";
import { plural, size } from "../core/format.js";
import { absent } from "./controls.js";

const KINDS = { "+": "added", "-": "removed", "@": "hunk" };

function cell(value) {
  if (value == null) return h("td.muted", "–");
  if (typeof value === "string") return h("td.value", value);
  return h("td.value", { title: value.digest }, value.digest.slice(0, 12), h("small", size(value.size)));
}

function table({ tables, a, b }, rest) {
  const part = ({ title, rows, more }) =>
    h(
      "tbody",
      { key: title },
      h("tr.section", h("th", { scope: "rowgroup" }, title), h("td", { colspan: 2 })),
      rows.map((row) => h("tr.differs", h("th", { scope: "row" }, row.name), cell(row.a), cell(row.b))),
      more > 0 && h("tr", h("td", { colspan: 3 }, rest(more, "more row"))),
    );
  const names = [a, b].map((name) => h("th", { scope: "col" }, name));
  return h("div.scroller", h("table.rows.sides", h("thead", h("tr", h("td"), names)), tables.map(part)));
}

function file({ path, read, lines, more }, rest) {
  return h(
    "details",
    { key: path, open: read && "" },
    h("summary", h("b", path), !read && h("span.muted", " No task read this file.")),
    h(
      "pre",
      { tabindex: 0 },
      lines.map((line) => h("span", { class: KINDS[line[0]] }, `${line}\n`)),
    ),
    more > 0 && h("p", rest(more, "more line")),
  );
}

function body(data) {
  const { a, b, tables, files, notes } = data;
  const rest = (number, noun) => [`${plural(number, noun)}: `, h("code", `trimtab diff ${a} ${b} --json`)];
  return [
    notes.map((note) => h("p", { role: "note" }, note)),
    tables.length + files.length + notes.length === 0 &&
      h("p.empty", "Their code, data, packages and hardware are the same."),
    files.map((each) => file(each, rest)),
    tables.length > 0 && table(data, rest),
  ];
}

/** `comparison` is the answer of /api/compare. */
export function difference(comparison) {
  if (!comparison || comparison.matching < 2) return null;
  if (comparison.matching > 2)
    return h("p.muted", { key: "diff" }, "Compare two runs to see how their code and data differ.");
  const [a, b] = comparison.runs;
  // A run's record is completed when it ends, so a new state asks again.
  const slot = load("diff", url("/api/diff", { a: a.name, b: b.name, states: `${a.state} ${b.state}` }));
  const isCurrent = slot.value?.a === a.name && slot.value.b === b.name;
  return h(
    "section.card.diff",
    { key: "diff" },
    h("h2", `Changes from ${a.name} to ${b.name}`),
    isCurrent ? body(slot.value) : absent(slot),
  );
}
