// The address holds all that a view shows, so any view can be linked to, reloaded and gone back to.

import { keepToken } from "./access.js";
import { redraw } from "./dom.js";

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function here() {
  const search = new URLSearchParams(location.search);
  const path = location.pathname.split("/").filter(Boolean).map(decode);
  return { path, query: Object.fromEntries(search), all: (name) => search.getAll(name) };
}

/** A list repeats its name, and what is empty is left out. */
export function url(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return search ? `${path}?${search}` : path;
}

/** This address with some of its query changed. */
export function changed(changes) {
  const { query, all } = here();
  return url(location.pathname, { ...query, run: all("run"), ...changes });
}

export const runPath = (run, layout = "graph") =>
  `/runs/${encodeURIComponent(run)}${layout === "graph" ? "" : `/${layout}`}`;

export const apiPath = (run, part) => `/api${runPath(run)}${part ? `/${part}` : ""}`;

export function go(address, { replace = false } = {}) {
  const before = location.pathname;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  if (location.pathname !== before) scrollTo(0, 0);
  redraw();
}

addEventListener("popstate", redraw);

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([download])");
  if (!link || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href, { replace: link.href === location.href });
});

// The token should not travel with a copied address.
if (here().query.token) {
  keepToken(here().query.token);
  history.replaceState(null, "", changed({ token: null }));
}
