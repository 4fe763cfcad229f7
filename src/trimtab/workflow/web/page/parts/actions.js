// Cancel, approve, decline and resume.

import { apiPath, go, here, runPath, url } from "../core/address.js";
import { refresh, request } from "../core/data.js";
import { h, redraw } from "../core/dom.js";
import { count, sentence } from "../core/format.js";
import { ask, tell } from "../core/overlays.js";
import { mark } from "./states.js";

let busy = false;

async function act(address, done) {
  if (busy) return null;
  busy = true;
  redraw();
  try {
    const reply = await request(address, { method: "POST" });
    tell(done);
    return reply;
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

/** `name` is a task or one instance. `instances` is how many of them wait, and `matrix` is an instance's task. */
async function answer(run, approved, { name, instances, matrix }) {
  const [verb, done] = approved ? ["Approve", "Approved"] : ["Decline", "Declined"];
  const all = instances > 1 && `all ${count(instances)}`;
  const what = all ? `${all} waiting instances of ${name}` : name;
  const effect = approved
    ? `${all ? "They start" : matrix ? "Only this instance starts" : "It starts"} now, in ${run}.`
    : `${all ? "They are" : matrix ? "Only this instance is" : "It is"} skipped, in ${run}. ` +
      (all || matrix
        ? `The tasks that need ${matrix ?? name} run only if another of its instances succeeds.`
        : "So are the tasks that need it.");
  const question = { title: `${verb} ${what}?`, body: h("p", effect), dismiss: "Not now", danger: !approved };
  if (await ask({ ...question, confirm: all ? `${verb} ${all}` : verb })) {
    await act(url(apiPath(run, verb.toLowerCase()), { task: name }), `${done} ${what}.`);
  }
}

async function resume(run) {
  const resumed = await act(apiPath(run, "resume"), `Resumed ${run}.`);
  // On a cluster the resumed run has a new name.
  if (resumed && resumed.run !== run && here().path[1] === run) go(runPath(resumed.run));
}

const button = (selector, label, onclick) => h(selector, { "aria-disabled": String(busy), onclick }, label);

export function runButton({ name, state }) {
  if (state === "running") return button("button", "Cancel", () => cancel(name));
  return state !== "succeeded" && button("button.primary", "Resume", () => resume(name));
}

function answerButtons(run, label, asked) {
  return h(
    "div.buttons",
    button("button", `Decline ${label}`, () => answer(run, false, asked)),
    button(asked.instances > 1 ? "button" : "button.primary", `Approve ${label}`, () =>
      answer(run, true, asked),
    ),
  );
}

export const instanceButtons = (run, { name, task }) =>
  answerButtons(run, "this instance", { name, instances: 1, matrix: task });

/** A banner for each task that waits. */
export function approvals(run, link) {
  return run.waiting.map(({ task, first, instances }) => {
    const one = { name: first, instances, matrix: first === task ? null : task };
    const choose = h("a", { href: link(task, { state: "waiting" }) }, "Choose one");
    return h(
      "div.banner.approval",
      { key: task, "data-state": "waiting" },
      mark("waiting"),
      instances > 1
        ? h("p", `${count(instances)} instances of `, h("b", task), " are waiting for approval. ", choose)
        : h("p", h("b", first), " is waiting for approval."),
      instances > 1
        ? answerButtons(run.name, `all ${count(instances)}`, { name: task, instances })
        : answerButtons(run.name, first, one),
    );
  });
}
