// A table of runs or of task instances, with filters, and a column for each param and result.

import { changed, go, here } from "../core/address.js";
import { h } from "../core/dom.js";
import {
  ago,
  compactAmong,
  count,
  isNumber,
  keyName,
  moment,
  plural,
  sentence,
  took,
} from "../core/format.js";
import { pager, searchBox } from "./controls.js";
import { icon } from "./icons.js";
import { STATES, mark, shares, total } from "./states.js";
import { tagList } from "./tags.js";

/** The part of the address that chooses rows. */
export function filters() {
  const { q, state, workflow, sort } = here().query;
  return { q, state, workflow, sort };
}

/** All of the address that a table depends on. */
export function tableQuery() {
  const { page, columns } = here().query;
  return { ...filters(), page, columns };
}

/** A result's name for the box's hint. It is the last part alone if no other name ends so. */
function exampleName({ params, results, rows }) {
  const name =
    results.findLast((one) => /^[\w.]+$/.test(one) && isNumber(rows[0]?.results[one])) ?? "accuracy";
  const last = (one) => one.split(".").at(-1);
  return [...params, ...results].some((one) => one !== name && last(one) === last(name)) ? name : last(name);
}

/** `pin` goes into the address with each change. */
export function filterBar(data, pin = {}) {
  const { q, state } = filters();
  const chip = (value, number) =>
    h(
      "a.chip",
      {
        key: value,
        href: changed({ ...pin, state: value, page: null }),
        "aria-current": (state ?? "") === value && "true",
      },
      value && h("span.mark", { "data-state": value }, icon(value)),
      value || "all",
      h("span.number", count(number)),
    );
  return [
    searchBox({
      label: "Filter",
      placeholder: `Filter: a name, or ${data ? exampleName(data) : "accuracy"} > 0.5`,
      value: q,
      onsearch: (text) => go(changed({ ...pin, q: text, page: null }), { replace: true }),
    }),
    data?.problem === null &&
      h(
        "nav.chips",
        { "aria-label": "States" },
        chip("", total(data.states)),
        STATES.filter((one) => data.states[one] || one === state).map((one) =>
          chip(one, data.states[one] ?? 0),
        ),
      ),
  ];
}

/** `sorted` is the key that the rows are sorted by, which the address may spell in a shorter way. */
function heading(key, label, classes, { sorted, pin }) {
  const direction = sorted === key && (filters().sort?.startsWith("-") ? "descending" : "ascending");
  const next = { descending: key, ascending: null }[direction];
  const href = changed({ ...pin, sort: next === undefined ? `-${key}` : next, page: null });
  return h(
    "th",
    { key, scope: "col", class: classes, "aria-sort": direction },
    h("a", { href, title: label }, label),
  );
}

function valueColumns(data, part) {
  return data[part].map((name, index) => {
    const numeric = data.rows.every((row) => !Object.hasOwn(row[part], name) || isNumber(row[part][name]));
    const classes = `${part} ${numeric ? "numeric" : ""} ${index ? "" : "first"}`;
    const of = (row) => (Object.hasOwn(row[part], name) ? row[part][name] : "");
    return { key: `${part}.${name}`, classes, of, compact: compactAmong(data.rows.map(of)) };
  });
}

/** Says what the columns leave out. */
function omissions(data, pin) {
  const all = here().query.columns === "all";
  const toggle = (text) => h("a", { href: changed({ ...pin, columns: all ? null : "all" }) }, text);
  const columns = [
    data.hidden > 0 && `${plural(data.hidden, "more column is", "more columns are")} not shown. `,
    all ? toggle("Show fewer columns") : data.hidden > 0 && toggle("Show more columns"),
  ];
  const results = [
    data.rows.some((row) => row.matrix_results) && "The results of a matrix are not listed. ",
    data.rows.some((row) => row.more_results) &&
      "Some runs have results that are too long or too many to list. ",
  ];
  return (
    [...columns, ...results].some(Boolean) &&
    h("div.footnote", h("p", columns), results.some(Boolean) && h("p", results, "Compare runs to see them."))
  );
}

/** `selection` is a set that the rows' checkboxes change, with `onselect` told of it. */
export function table(data, { noun, link, pin = {}, selection, onselect, progress = false }) {
  if (!data.rows.length) {
    const cleared = changed({ ...pin, q: null, state: null, workflow: null, sort: null, page: null });
    const clear = h("a", { href: cleared }, "Clear the filters");
    return data.problem
      ? h("p.problem", h("span", { role: "alert" }, sentence(data.problem)), " ", clear)
      : h("p.empty", `No ${noun.toLowerCase()} matches. `, clear);
  }
  const order = { sorted: data.sort, pin };
  const columns = [...valueColumns(data, "params"), ...valueColumns(data, "results")];
  const tick = (label, names) =>
    h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: names.every((name) => selection.has(name)),
      onchange: ({ target }) => {
        for (const name of names) selection[target.checked ? "add" : "delete"](name);
        onselect();
      },
    });
  const group = (part, label) =>
    data[part].length > 0 &&
    h("th.first", { key: part, colspan: data[part].length, scope: "colgroup" }, label);
  const head = [
    columns.length > 0 &&
      h(
        "tr.groups",
        selection && h("td"),
        h("td.name"),
        h("td", { colspan: 2 + progress + data.users }),
        group("params", "Params"),
        group("results", "Results"),
      ),
    h(
      "tr",
      selection &&
        h(
          "th.tick",
          tick(
            "Select all on this page",
            data.rows.map((row) => row.name),
          ),
        ),
      heading("run.name", noun, "name", order),
      progress && h("th", { scope: "col" }, "Tasks"),
      data.users && heading("run.user", "User", null, order),
      heading("run.started", "Started", null, order),
      heading("run.seconds", "Time", "numeric", order),
      columns.map(({ key, classes }) => heading(key, keyName(key), classes, order)),
    ),
  ];
  const body = data.rows.map((row) =>
    h(
      "tr",
      { key: row.name },
      selection && h("td.tick", tick(`Select ${row.name}`, [row.name])),
      h(
        "th.name",
        { scope: "row" },
        h("a", { href: link(row), title: row.name, "data-stop": "" }, mark(row.state), h("span", row.name)),
        tagList(row.tags),
      ),
      progress &&
        h("td.progress", row.state === "waiting" ? h("span.asks", "needs approval") : shares(row.counts)),
      data.users && h("td.muted", row.user),
      h("td.muted", { title: row.started && moment(row.started) }, row.started && ago(row.started)),
      h("td.muted.numeric", took(row)),
      columns.map(({ key, classes, of, compact }) =>
        h("td.value", { key, class: classes, title: of(row) }, compact(of(row))),
      ),
    ),
  );
  return [
    h("div.scroller", h("table.rows", h("thead", head), h("tbody", body))),
    omissions(data, pin),
    pager(data, "page", pin),
  ];
}
