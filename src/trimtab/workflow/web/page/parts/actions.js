// Cancel, approve and resume.

import { apiPath, go, here, runPath, url } from "../core/address.js";
import { refresh, request } from "../core/data.js";
import { h, redraw } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { ask, tell } from "../core/overlays.js";
import { mark } from "./states.js";

let busy = false;

async function act(address, done) {
  if (busy) return null;
  busy = true;
  redraw();
  try {
    const answer = await request(address, { method: "POST" });
    tell(done);
    return answer;
  } catch (error) {
    tell(sentence(error.message), { failure: true });
    return null;
  } finally {
    busy = false;
    refresh();
  }
}

async function cancel(run) {
  const body = h("p", 'Its tasks get their grace period, and then "finally" runs. You can resume it later.');
  if (
    await ask({
      title: `Cancel ${run}?`,
      body,
      confirm: "Cancel the run",
      dismiss: "Keep it running",
      danger: true,
    })
  ) {
    await act(apiPath(run, "cancel"), `Cancelling ${run}.`);
  }
}

async function approve(run, task) {
  const body = h("p", `It starts at once, in ${run}.`);
  if (await ask({ title: `Approve ${task}?`, body, confirm: "Approve", dismiss: "Not now" })) {
    await act(url(apiPath(run, "approve"), { task }), `Approved ${task}.`);
  }
}

async function resume(run) {
  const answer = await act(apiPath(run, "resume"), `Resumed ${run}.`);
  // On a cluster the resumed run has a new name.
  if (answer && answer.run !== run && here().path[1] === run) go(runPath(answer.run));
}

const button = (selector, label, onclick) => h(selector, { "aria-disabled": String(busy), onclick }, label);

export function runButton({ name, state }) {
  if (state === "running") return button("button", "Cancel", () => cancel(name));
  return state !== "succeeded" && button("button.primary", "Resume", () => resume(name));
}

export function approvals({ name, waiting }) {
  return waiting.map((task) =>
    h(
      "div.banner",
      { key: task, "data-state": "waiting" },
      mark("waiting"),
      h("p", h("b", task), " is waiting for approval."),
      button("button.primary", `Approve ${task}`, () => approve(name, task)),
    ),
  );
}
