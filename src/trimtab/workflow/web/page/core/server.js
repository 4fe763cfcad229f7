// Makes requests, and notices when the server is stopped, restarted, suspended or slow.

import { withKey } from "./access.js";
import { redraw } from "./dom.js";

const PATIENCE_MILLISECONDS = 2500;
const STOPPED = '"trimtab ui" is not answering. Start it again, and open the address that it prints.';
const SUSPENDED =
  '"trimtab ui" is not answering, and may be suspended. Type "fg" in its terminal, or check your tunnel to it.';
const BUSY = '"trimtab ui" is still reading. Its disk, store or cluster may be slow.';
const LOCKED =
  'This browser lacks the token, or "trimtab ui" was restarted. ' +
  "Open the address it printed in a new tab, and this tab will continue.";

// The timers of the requests that have taken long.
const overdue = new Set();
let trouble = null;
let answeredAt = null;
let recovered = () => {};

export class Outage extends Error {}

/** Why the page is not up to date, if it is not, and what to do. */
export function outage() {
  const since = answeredAt && ` Nothing here is newer than ${answeredAt.toLocaleTimeString()}.`;
  return trouble && trouble + (since ?? "");
}

export function onRecovery(callback) {
  recovered = callback;
}

export async function request(url, options) {
  const timer = setInterval(() => diagnose(timer), PATIENCE_MILLISECONDS);
  let response, text;
  try {
    response = await fetch(withKey(url), options);
    text = await response.text();
  } catch (error) {
    throw error.name === "AbortError" ? error : new Outage(report(STOPPED));
  } finally {
    clearInterval(timer);
    overdue.delete(timer);
  }
  if (response.status === 401) throw new Outage(report(LOCKED));
  if (trouble === STOPPED || trouble === LOCKED) setTimeout(recovered);
  answeredAt = new Date();
  if (!overdue.size) report(null);
  if (!response.ok) throw new Error(text);
  return JSON.parse(text);
}

/** A long request is left to go on. A server that is only busy still answers this short one. */
async function diagnose(timer) {
  overdue.add(timer);
  const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
  const message = await fetch(withKey("/api/place"), { signal }).then(
    () => BUSY,
    () => SUSPENDED,
  );
  if (overdue.has(timer)) report(message);
}

function report(message) {
  if (trouble !== message) redraw();
  trouble = message;
  return message;
}
