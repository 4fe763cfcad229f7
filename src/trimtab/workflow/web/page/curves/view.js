// The curves of one instance, of a matrix or of several runs, with their controls.

import { apiPath, changed, go, here, runPath, url } from "../core/address.js";
import { load, pace } from "../core/data.js";
import { h, redraw } from "../core/dom.js";
import { absent, pager, searchBox } from "../parts/controls.js";
import { numberLabel } from "../parts/scales.js";
import { chart, styleOf } from "./chart.js";

const MOST_SMOOTHING = 0.99;
const LIVE_MILLISECONDS = 700;
// The slider's value while it is held. Browsers limit how often the address may change.
let sliding = null;
// The entry of the legend that has the pointer or the focus.
let chosen = null;
let comparesLiveRuns = false;

function fetchCurves(name, path, query, live) {
  const { metric, charts, from, to } = here().query;
  return load(
    name,
    url(path, { ...query, metric, charts, from, to }),
    live ? LIVE_MILLISECONDS : pace(false),
  );
}

function toolbar(data, { log, smoothing }, set) {
  const { metric, from, to } = here().query;
  const slider = h("input", {
    type: "range",
    min: 0,
    max: MOST_SMOOTHING,
    step: 0.01,
    value: smoothing,
    oninput: ({ target }) => {
      sliding = +target.value;
      redraw();
    },
    onchange: ({ target }) => {
      sliding = null;
      set({ smooth: +target.value || null });
    },
  });
  const onchange = ({ target }) => set({ scale: target.checked ? "log" : null });
  return h(
    "div.toolbar",
    h("label", "Smoothing", slider),
    h("span.number", smoothing.toFixed(2)),
    h("label", h("input", { type: "checkbox", checked: log, onchange }), "Log scale"),
    (from || to) &&
      h(
        "button",
        { onclick: () => set({ from: null, to: null }) },
        `Steps ${from ?? ""} to ${to ?? ""}: show all`,
      ),
    (data.total > 2 || metric) &&
      searchBox({
        label: "Find a metric",
        placeholder: "Find a metric",
        value: metric,
        onsearch: (text) => set({ metric: text, charts: null }),
      }),
  );
}

function legendEntry({ label, run, task }, style) {
  const choose = (next) => () => {
    chosen = next;
    redraw();
  };
  const [enter, leave] = [choose(style), choose(null)];
  const events = {
    onpointerenter: enter,
    onfocus: enter,
    onpointerleave: leave,
    onblur: leave,
    onclick: leave,
  };
  const href = url(runPath(run), { task, tab: "curves" });
  return h("a.series", { ...styleOf(style), ...events, href, title: label }, label);
}

function curves(data, pin) {
  const { smooth, scale } = here().query;
  const set = (changes) => go(changed({ ...pin, ...changes }), { replace: true });
  const rounded = (step, span) => numberLabel(+step.toFixed(Math.min(20, Math.max(0, 3 - Math.log10(span)))));
  const options = {
    log: scale === "log",
    smoothing: sliding ?? Math.min(MOST_SMOOTHING, Math.max(0, +smooth || 0)),
    legend: data.legend,
    chosen,
    zoom: (from, to) => go(changed({ ...pin, from: rounded(from, to - from), to: rounded(to, to - from) })),
  };
  return h(
    "section.curves",
    { key: "curves", "aria-label": "Curves" },
    data.total > 0 && toolbar(data, options, set),
    data.notes.map((note) => h("p.caveat", note)),
    data.legend.length > 1 && h("p.legend", data.legend.map(legendEntry)),
    data.total > 0 && !data.matching && h("p.empty", "No metric has that in its name."),
    h(
      "div.charts",
      data.charts.map((one) => chart(one, options)),
    ),
    pager(data, "charts", pin, "Metrics"),
  );
}

const hasAny = (data) => data?.total > 0 || data?.notes.length > 0;

export function instanceCurves(run, task) {
  const slot = fetchCurves(
    `curves ${task.name}`,
    apiPath(run.name, "curves"),
    { task: task.name },
    task.live,
  );
  if (!slot.value) return absent(slot);
  if (hasAny(slot.value)) return curves(slot.value, { task: task.name });
  const advice = [" Append lines such as ", h("code", '{"step": 10, "loss": 0.3}'), " to $TRIMTAB_METRICS."];
  const keepsNone = slot.value.kept === false;
  return h(
    "p.empty",
    keepsNone ? "This run has no store, so its metrics are not kept." : ["It has no curves.", advice],
  );
}

/** Shows nothing if no instance has logged anything. `filters` choose and sort the instances. */
export function matrixCurves(run, task, filters) {
  const query = { ...filters, task: task.name };
  const slot = fetchCurves(
    `curves ${task.name}`,
    apiPath(run.name, "curves"),
    query,
    run.state === "running",
  );
  return slot.error ? absent(slot) : hasAny(slot.value) && curves(slot.value, { task: task.name });
}

/** `query` names or filters the runs. */
export function comparedCurves(query) {
  const slot = fetchCurves("compared curves", "/api/curves", query, comparesLiveRuns);
  comparesLiveRuns = slot.value?.live ?? comparesLiveRuns;
  const body = slot.error ? absent(slot) : hasAny(slot.value) && curves(slot.value, {});
  return body && h("section.card", { key: "curves" }, body);
}
