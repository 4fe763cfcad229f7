// Fetches what the views ask for, and polls it for as long as they use it.

import { withKey } from "./access.js";
import { redraw } from "./dom.js";

const slots = new Map();
let used = new Set();
let trouble = null;

/** Why requests to the server are failing, if they are. */
export const outage = () => trouble;

export class Outage extends Error {}

export async function request(url, options) {
  let response, text;
  try {
    response = await fetch(withKey(url), options);
    text = await response.text();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw report('"trimtab ui" is not answering. This is what it said last.');
  }
  if (response.status === 401)
    throw report('This browser lacks the token, or "trimtab ui" was restarted. Open the address it printed.');
  if (trouble) report(null);
  if (!response.ok) throw new Error(text);
  return JSON.parse(text);
}

function report(message) {
  trouble = message;
  redraw();
  return new Outage(message);
}

/**
 * The latest `{ value, error }` from the URL, fetched again after `every` milliseconds.
 * When a slot's URL changes, its last value stands until the next arrives, so nothing flickers.
 */
export function load(name, url, every) {
  used.add(name);
  if (!slots.has(name)) slots.set(name, {});
  const slot = slots.get(name);
  // Fetch again when the interval changes, since a run that has just ended has new data.
  if (slot.url !== url || slot.every !== every) {
    Object.assign(slot, { url, every });
    fetchInto(slot);
  }
  return slot;
}

function stop(slot) {
  clearTimeout(slot.timer);
  slot.fetching?.abort();
}

async function fetchInto(slot) {
  stop(slot);
  const { signal } = (slot.fetching = new AbortController());
  const outcome = await request(slot.url, { signal }).then(
    (value) => ({ value, error: null }),
    (error) => (error instanceof Outage ? {} : { value: undefined, error: error.message }),
  );
  if (signal.aborted) return;
  Object.assign(slot, outcome);
  if (slot.every) slot.timer = setTimeout(() => document.hidden || fetchInto(slot), slot.every);
  redraw();
}

export function refresh() {
  for (const slot of slots.values()) fetchInto(slot);
}

export function beginUse() {
  used = new Set();
}

export function endUse() {
  for (const [name, slot] of slots) {
    if (!used.has(name)) {
      stop(slot);
      slots.delete(name);
    }
  }
}

/** The polling interval, which is shorter while something is running. */
export const pace = (live) => (live ? 1000 : 5000);

addEventListener("visibilitychange", () => document.hidden || refresh());
