// A table of runs or of task instances, with filters, and a column for each param and result.

import { changed, go, here } from "../core/address.js";
import { h } from "../core/dom.js";
import { ago, compact, count, isNumber, keyName, moment, took } from "../core/format.js";
import { pager, searchBox } from "./controls.js";
import { icon } from "./icons.js";
import { STATES, mark, shares, total } from "./states.js";

/** The part of the address that chooses rows. */
export function filters() {
  const { q, state, workflow, sort } = here().query;
  return { q, state, workflow, sort };
}

/** `pin` goes into the address with each change. */
export function filterBar(data, pin = {}) {
  const { q, state } = filters();
  const example =
    data?.results
      .findLast((name) => isNumber(data.rows[0].results[name]))
      ?.split(".")
      .at(-1) ?? "accuracy";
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
      placeholder: `Filter: a name, or ${example}>0.5`,
      value: q,
      onsearch: (text) => go(changed({ ...pin, q: text, page: null }), { replace: true }),
    }),
    data &&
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

function heading(key, label, pin, classes) {
  const { sort } = filters();
  const direction = sort === key ? "ascending" : sort === `-${key}` ? "descending" : null;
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
    return {
      key: `${part}.${name}`,
      classes,
      of: (row) => (Object.hasOwn(row[part], name) ? row[part][name] : ""),
    };
  });
}

/** `selection` is a set that the rows' checkboxes change, with `onselect` told of it. */
export function table(data, { noun, link, pin = {}, selection, onselect, progress = false }) {
  if (!data.rows.length) {
    const cleared = changed({ ...pin, q: null, state: null, workflow: null, page: null });
    return h("p.empty", `No ${noun.toLowerCase()} matches. `, h("a", { href: cleared }, "Clear the filters"));
  }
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
        h("td", { colspan: 3 + progress + Boolean(selection) }),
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
      heading("name", noun, pin),
      progress && h("th", { scope: "col" }, "Tasks"),
      heading("started", "Started", pin),
      heading("seconds", "Time", pin, "numeric"),
      columns.map(({ key, classes }) => heading(key, keyName(key), pin, classes)),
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
      ),
      progress &&
        h("td.progress", row.state === "waiting" ? h("span.asks", "needs approval") : shares(row.counts)),
      h("td.muted", { title: row.started && moment(row.started) }, row.started && ago(row.started)),
      h("td.muted.numeric", took(row)),
      columns.map(({ key, classes, of }) =>
        h("td.value", { key, class: classes, title: of(row) }, compact(of(row))),
      ),
    ),
  );
  return [h("div.scroller", h("table.rows", h("thead", head), h("tbody", body))), pager(data, "page", pin)];
}
