// Fetches what the views ask for, and polls it for as long as they use it.

import { redraw } from "./dom.js";
import { Outage, onRecovery, request } from "./server.js";

export { Outage, outage, request } from "./server.js";

// How long the answer to an earlier question may stand in for one that has not come yet.
const STALE_MILLISECONDS = 600;
const slots = new Map();
let used = new Set();

/**
 * The latest `{ value, error }` from the URL, fetched again after `every` milliseconds.
 * When a slot's URL changes, its last value stands for a moment, so nothing flickers.
 */
export function load(name, url, every) {
  used.add(name);
  if (!slots.has(name)) slots.set(name, {});
  const slot = slots.get(name);
  // Fetch again when the interval changes, since a run that has just ended has new data.
  if (slot.url !== url || slot.every !== every) {
    Object.assign(slot, { url, every });
    slot.expiry ??= setTimeout(() => expire(slot), STALE_MILLISECONDS);
    fetchInto(slot);
  }
  return slot;
}

function expire(slot) {
  slot.expiry = null;
  if (slot.answered === slot.url) return;
  Object.assign(slot, { value: undefined, error: null, answered: null });
  redraw();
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
    (error) => (error instanceof Outage ? null : { value: undefined, error: error.message }),
  );
  if (signal.aborted) return;
  clearTimeout(slot.expiry);
  if (outcome) Object.assign(slot, outcome, { answered: slot.url });
  expire(slot);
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
onRecovery(refresh);
