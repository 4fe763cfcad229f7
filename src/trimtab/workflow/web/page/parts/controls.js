// Controls that several views share. Each reads the address and writes it.

import { changed, go } from "../core/address.js";
import { outage } from "../core/data.js";
import { h } from "../core/dom.js";
import { count, sentence } from "../core/format.js";

const TYPING_MILLISECONDS = 150;

export function searchBox({ label, placeholder, value, onsearch, onenter }) {
  const settle = (input) => {
    clearTimeout(input.timer);
    if (input.isConnected) onsearch(input.value);
  };
  return h("input", {
    type: "search",
    "aria-label": label,
    placeholder,
    spellcheck: "false",
    autocomplete: "off",
    maxlength: 1000,
    value: value ?? "",
    oninput: ({ target }) => {
      clearTimeout(target.timer);
      target.timer = setTimeout(() => settle(target), TYPING_MILLISECONDS);
    },
    onkeydown: (event) => {
      if (event.key !== "Enter") return;
      clearTimeout(event.target.timer);
      if (event.target.value !== (value ?? "")) settle(event.target);
      onenter?.(event);
    },
  });
}

/** `choices` are pairs of a value and its label. */
export function picker(label, choices, chosen, onpick) {
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onpick(event.target.value) },
    choices.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text)),
  );
}

/** Each tab is a label, an address, and whether it is the current one. */
export function tabs(label, entries) {
  return h(
    "nav.tabs",
    { "aria-label": label },
    entries.map(([text, href, current]) => h("a", { href, "aria-current": current && "page" }, text)),
  );
}

export function pager({ page, pages, size, matching }, name = "page", extra = {}, noun = "") {
  if (pages === 1) return null;
  const turn = (text, to) =>
    h(
      "button",
      {
        key: text,
        // Not `disabled`, which would drop the focus on the last page.
        "aria-disabled": String(to < 1 || to > pages || to === page),
        onclick: () => to >= 1 && to <= pages && go(changed({ ...extra, [name]: to > 1 ? to : null })),
      },
      text,
    );
  const range = `${count((page - 1) * size + 1)}–${count(Math.min(page * size, matching))} of ${count(matching)}`;
  return h(
    "nav.pager",
    { key: name, "aria-label": noun ? `Pages of ${noun.toLowerCase()}` : "Pages" },
    h("span", noun && `${noun} `, range),
    turn("First", 1),
    turn("Previous", page - 1),
    turn("Next", page + 1),
    turn("Last", pages),
  );
}

/** A placeholder for data that is loading or failed to load. */
export function absent({ error }) {
  if (error) return h("p.problem", { role: "alert" }, sentence(error));
  return outage() ? h("p.empty", "There is no answer to show yet.") : h("p.loading", "Loading…");
}
