// What a search has found: how many lines, and a list of them.

import { h } from "../core/dom.js";
import { count, plural, sentence } from "../core/format.js";
import { pieces } from "./line.js";

const LISTED = 200;

export function progress({ matches, going, complete, position, size, error }, at) {
  if (error) return sentence(error);
  if (going && !(complete && size))
    return `${count(matches.length)} so far, at ${Math.floor((100 * position) / (size || 1))}%`;
  const index = matches.findIndex(([offset]) => offset === at);
  const lines = `${complete ? "" : "at least "}${plural(matches.length, "line")}`;
  return index < 0 ? lines : `${count(index + 1)} of ${lines}`;
}

function reveal(list) {
  const current = list.querySelector("[aria-current]");
  if (current && current !== list.shown) list.scrollTop = current.offsetTop - list.clientHeight / 2;
  list.shown = current;
}

/** It lists the batch that holds the match at the offset `at`. `onpick` is given an offset. */
export function matchList(search, at, link, onpick) {
  const { matches, text, complete } = search;
  const index = matches.findLastIndex(([offset]) => at != null && offset <= at);
  const first = Math.max(0, index - (index % LISTED));
  const shown = matches.slice(first, first + LISTED);
  const entry = ([offset, line]) =>
    h(
      "a",
      {
        key: offset,
        href: link(offset),
        "aria-current": offset === at && "true",
        // The address does not change, but the user may have scrolled away.
        onclick: () => offset === at && onpick(offset),
      },
      pieces(line, text),
    );
  const turn = (label, from, by) =>
    h("button", { key: label, onclick: async () => onpick(await search.beside(from, by)) }, label);
  return h(
    "nav.matches",
    { "aria-label": "Matches", drawn: reveal },
    first > 0 && turn("Earlier matches", shown[0][0], -1),
    shown.map(entry),
    (first + LISTED < matches.length || !complete) && turn("Later matches", shown.at(-1)[0], 1),
  );
}
