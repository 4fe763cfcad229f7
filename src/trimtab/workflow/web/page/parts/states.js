// A state as a mark, as a word, and as shares of a bar.

import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { icon } from "./icons.js";

export const STATES = [
  "succeeded",
  "cached",
  "running",
  "waiting",
  "failed",
  "cancelled",
  "skipped",
  "pending",
];

export const mark = (state) => h("span.mark", { "data-state": state, title: state }, icon(state, state));

export const badge = (state) => h("span.badge", { "data-state": state }, icon(state), state);

const present = (counts) => STATES.filter((state) => counts[state]);

export const total = (counts) => Object.values(counts).reduce((sum, part) => sum + part, 0);

export const inWords = (counts) =>
  present(counts)
    .map((state) => `${count(counts[state])} ${state}`)
    .join(", ");

export function shares(counts) {
  return h(
    "span.shares",
    { role: "img", "aria-label": inWords(counts), title: inWords(counts) },
    present(counts).map((state) => h("i", { "data-state": state, style: { "flex-grow": counts[state] } })),
  );
}
