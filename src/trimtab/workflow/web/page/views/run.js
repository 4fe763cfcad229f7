// One run: its heading, its graph, timeline or table of tasks, and the chosen task below.

import { apiPath, here, runPath, url } from "../core/address.js";
import { load, pace } from "../core/data.js";
import { h } from "../core/dom.js";
import { ago, compactAmong, moment, sentence, took } from "../core/format.js";
import { approvals, runButton } from "../parts/actions.js";
import { absent, tabs } from "../parts/controls.js";
import { graph } from "../parts/graph.js";
import { badge, inWords, mark } from "../parts/states.js";
import { filterBar, table, tableQuery } from "../parts/table.js";
import { tagEditor } from "../parts/tags.js";
import { timeline } from "../parts/timeline.js";
import { taskPanel } from "./task.js";

const LAYOUTS = { graph: "Graph", timeline: "Timeline", tasks: "Tasks" };
const MOST_VALUES = 12;

function values(label, pairs) {
  const compact = compactAmong(pairs.map(([, text]) => text));
  const value = ([name, text]) =>
    h("span.pair", { key: name, title: `${name}=${text}` }, h("span", name), h("b", compact(text)));
  return (
    pairs.length > 0 &&
    h(
      "div.values",
      { key: label },
      h("h2", label),
      pairs.slice(0, MOST_VALUES).map(value),
      pairs.length > MOST_VALUES &&
        h("details", h("summary", `${pairs.length - MOST_VALUES} more`), pairs.slice(MOST_VALUES).map(value)),
    )
  );
}

function heading(run, link) {
  const notes = [
    h("a", { href: url("/", { workflow: run.workflow }), title: "All runs of this workflow" }, run.workflow),
    h("span", { title: moment(run.started) }, ago(run.started)),
    run.user,
    took(run),
    inWords(run.counts),
  ];
  return [
    h(
      "div.heading",
      h("h1", run.name),
      badge(run.state),
      tagEditor(run),
      h(
        "p.notes",
        notes.filter(Boolean).map((note) => h("span", note)),
      ),
      h("div.buttons", runButton(run)),
    ),
    h("div.summary", values("Params", run.params), values("Results", run.results)),
    run.notice &&
      h("div.banner", { "data-state": "disrupted" }, mark("disrupted"), h("p", sentence(run.notice))),
    run.outputsFolder && h("p.muted.folder", "Its outputs are in ", h("code", run.outputsFolder)),
    approvals(run, link),
  ];
}

function allTasks(run) {
  const address = url(apiPath(run.name, "instances"), tableQuery());
  const slot = load(`tasks ${run.name}`, address, pace(run.state === "running"));
  const link = (row) => url(runPath(run.name), { task: row.name });
  return [
    h("div.toolbar", filterBar(slot.value)),
    slot.value ? table(slot.value, { noun: "Task", link }) : absent(slot),
  ];
}

export function runView(name, layout) {
  const slot = load(`run ${name}`, apiPath(name), 1000);
  const run = slot.value;
  if (!run) return absent(slot);
  const { task: asked, rows } = here().query;
  const chosen = asked ?? run.focus;
  const link = (task, query) => url(runPath(name, layout), { task, rows, ...query });
  if (!run.taskCount) {
    const why = run.state === "running" ? "No task has begun yet." : "The run ended before any task began.";
    return [heading(run, link), h("section.card", h("p.empty", why))];
  }
  const entries = Object.entries(LAYOUTS).map(([one, label]) => [
    label,
    url(runPath(name, one), { task: asked }),
    one === layout,
  ]);
  const body = {
    graph: () => graph(run, chosen?.split("[")[0], link),
    timeline: () => timeline(run, chosen, link),
    tasks: () => allTasks(run),
  };
  return [
    heading(run, link),
    h("section.card", tabs("Views of the run", entries), body[layout]()),
    layout !== "tasks" && chosen && taskPanel(run, chosen, link),
  ];
}
