// A run along a time axis: what each task spent waiting, and what running.

import { apiPath, here, url } from "../core/address.js";
import { load, pace } from "../core/data.js";
import { h } from "../core/dom.js";
import { count, duration } from "../core/format.js";
import { absent, pager } from "./controls.js";
import { clockTicks } from "./scales.js";
import { mark } from "./states.js";

const WAITS = { queued: "waiting to start", approval: "waiting for approval" };
// A night's wait for approval would squeeze all the work into a pixel, so each pause takes only this share.
const PAUSE = 0.15;

/** `place(seconds)` lies between 0 and 1. */
function axis({ length, pauses }) {
  const working = length - pauses.reduce((sum, [start, end]) => sum + end - start, 0) || 1;
  const short = working * PAUSE;
  const saved = (seconds, [start, end]) =>
    Math.min(1, Math.max(0, (seconds - start) / (end - start))) * (end - start - short);
  const place = (seconds) =>
    (seconds - pauses.reduce((sum, pause) => sum + saved(seconds, pause), 0)) /
    (working + short * pauses.length);
  const most = Math.max(2, Math.min(8, innerWidth / 200));
  const bounds = [0, ...pauses.flat(), length];
  const stretches = pauses
    .map((_, index) => bounds.slice(2 * index, 2 * index + 2))
    .concat([bounds.slice(-2)]);
  const ticks = stretches.flatMap(([start, end]) =>
    clockTicks(start, start + working, most).filter((tick) => tick <= end - working / 40),
  );
  return { place, ticks };
}

/** A matrix with several axes has room only for their values. */
const instanceLabel = ({ name, task, values }) =>
  values.length > 1 ? values.join(", ") : name.slice(task.length + 1, -1);

function line(entry, percent, chosen, link) {
  const bar = ([kind, start, end]) =>
    h("i", {
      class: WAITS[kind] ? `wait ${kind}` : "ran",
      "data-state": !WAITS[kind] && kind,
      title: `${WAITS[kind] ?? kind}: ${duration(end - start)}`,
      style: { left: percent(start), width: percent(start, end) },
    });
  const [waited, ran] = entry.instances
    ? ["For how long some instance waited and none ran", "For how long at least one instance ran"]
    : [];
  const inMatrix = entry.name !== entry.task;
  return h(
    "a.line",
    {
      key: entry.name,
      href: link(entry.name),
      class: inMatrix && "instance",
      "data-stop": "",
      "aria-current": entry.name === chosen && "true",
    },
    h(
      "span.label",
      { title: entry.name },
      mark(entry.state),
      h("span", inMatrix ? instanceLabel(entry) : entry.name),
      entry.instances && h("span.times", `×${count(entry.instances)}`),
    ),
    h("span.track", entry.spans.map(bar)),
    h("span.waited", { title: waited }, entry.waited >= 0.05 && duration(entry.waited)),
    h("span.spent", { title: ran }, entry.ran > 0 && duration(entry.ran)),
  );
}

export function timeline(run, chosen, link) {
  const { task, rows } = here().query;
  const slot = load(
    `timeline ${run.name}`,
    url(apiPath(run.name, "timeline"), { task, rows }),
    pace(run.state === "running"),
  );
  const data = slot.value;
  if (!data) return absent(slot);
  const { place, ticks } = axis(data);
  const percent = (start, end) =>
    `${(100 * (end == null ? place(start) : place(end) - place(start))).toFixed(3)}%`;
  const label = (tick) => (tick < 60 ? `${+tick.toFixed(3)}s` : duration(tick).replace(/00[sm]$/, ""));
  const key = (selector, state, text) => h("span", h(selector, { "data-state": state }), text);
  return h(
    "div.timeline",
    h(
      "div.line.axis",
      h("span"),
      h(
        "span.track",
        ticks.map((tick) => h("span", { style: { left: percent(tick) } }, label(tick))),
        data.pauses.map(([start, end]) =>
          h("span", { style: { left: percent((start + end) / 2) } }, `⋯ ${duration(end - start)} ⋯`),
        ),
      ),
      h("span.waited", "Waited"),
      h("span.spent", "Ran"),
    ),
    h(
      "div.lines",
      h(
        "div.body",
        h(
          "div.line.rules",
          { "aria-hidden": "true" },
          h("span"),
          h(
            "span.track",
            ticks.map((tick) => h("i", { style: { left: percent(tick) } })),
            data.pauses.map(([start, end]) =>
              h("i.pause", { style: { left: percent(start), width: percent(start, end) } }),
            ),
            data.resumes.map((at) => h("i.resume", { style: { left: percent(at) } })),
          ),
        ),
        data.lines.map((entry) => line(entry, percent, chosen, link)),
      ),
    ),
    h(
      "div.key",
      key("i.wait.queued", null, WAITS.queued),
      key("i.wait.approval", null, WAITS.approval),
      ["running", "succeeded", "failed"].map((state) => key("i.ran", state, state)),
      data.resumes.length > 0 && key("i.resume", null, "resumed"),
      pager(data, "rows"),
    ),
    data.earlier > 0 &&
      h(
        "p.footnote",
        `This run resumes others, which took ${duration(data.earlier)} and are not drawn here.`,
      ),
  );
}
