// What there is to know about a task instance: its cache, params, results, attempts and needs.

import { changed, runPath, url } from "../core/address.js";
import { h } from "../core/dom.js";
import { count, duration, moment, secondsSince, size } from "../core/format.js";
import { mark } from "./states.js";

const section = (title, ...body) => h("section", { key: title, "aria-label": title }, h("h3", title), body);

const pairs = (entries) =>
  h(
    "dl.pairs",
    entries.map(([name, value]) => [h("dt", { title: name }, name), h("dd", value)]),
  );

function cache(task) {
  if (task.cachedFrom) {
    const source = h("a", { href: url(runPath(task.cachedFrom), { task: task.name }) }, task.cachedFrom);
    return h("p", "Cached from ", source, ": its script, values and inputs are the same.");
  }
  return task.miss && h("p", `Not cached: ${task.miss}.`);
}

function attempt(task, one, shownLog) {
  const spent = one.started && (one.ended ? one.ended - one.started : task.live && secondsSince(one.started));
  const waited = one.started - one.ready;
  const notes = [one.node && `on ${one.node}`, waited >= 0.5 && `after waiting ${duration(waited)}`];
  return h(
    "a.attempt",
    {
      key: one.log,
      href: changed({ task: task.name, tab: null, log: one.log, at: null }),
      title: one.started && `Started ${moment(one.started)}`,
      "aria-current": one.log === shownLog && task.attempts.length > 1 && "true",
    },
    mark(one.state),
    h("span", `Attempt ${one.number}`),
    h("span.muted", spent ? duration(spent) : null),
    h("small", notes.filter(Boolean).join(" ")),
    one.reason && h("small.reason", one.reason),
  );
}

function usage({ peakMemory, cpuSeconds }) {
  return [
    peakMemory != null && ["peak memory", size(peakMemory)],
    cpuSeconds != null && ["CPU time", duration(cpuSeconds)],
  ].filter(Boolean);
}

export function facts(task, shownLog, link) {
  const [why, used] = [cache(task), usage(task)];
  return h(
    "aside.facts",
    task.results.length > 0 &&
      section(
        "Results",
        pairs(task.results),
        task.moreResults > 0 && h("p.muted", `${count(task.moreResults)} more in "trimtab status --json"`),
      ),
    task.params.length > 0 && section("Params", pairs(task.params)),
    used.length > 0 && section("Used", pairs(used)),
    why && section("Cache", why),
    task.attempts.length > 0 &&
      section(
        "Attempts",
        task.attempts.map((one) => attempt(task, one, shownLog)),
      ),
    task.needs.length > 0 &&
      section(
        "Needs",
        h(
          "p.needs",
          task.needs.map((need) => h("a.chip", { href: link(need) }, need)),
        ),
      ),
  );
}
