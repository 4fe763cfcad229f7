// What went wrong in a matrix: its first failed instances, and the end of the first one's log.

import { apiPath, url } from "../core/address.js";
import { load } from "../core/data.js";
import { h } from "../core/dom.js";
import { count, plural, sentence } from "../core/format.js";
import { pieces } from "../log/line.js";
import { mark, total } from "./states.js";

const LAST_LINES = 8;

function lastLines(run, { name, log }) {
  if (log == null) return null;
  const { value } = load(`last lines ${name}`, url(apiPath(run.name, "log"), { task: name, log }));
  const lines = value?.lines.filter(([, text]) => text).slice(-LAST_LINES) ?? [];
  return (
    lines.length > 0 &&
    h(
      "div.excerpt",
      { role: "region", "aria-label": `The last lines of ${name}` },
      lines.map(([row, text]) => h("div", { key: row }, pieces(text))),
    )
  );
}

const showTable = ({ target }) => target.closest(".task").querySelector(":scope > .toolbar").scrollIntoView();

export function failures(run, task, link) {
  const { failed } = task.counts;
  if (!failed) return null;
  const entry = (one, index) =>
    h(
      "li",
      { key: one.name },
      h("a", { href: link(one.name), "data-stop": "" }, mark("failed"), h("b", one.name)),
      one.reason && h("span.muted", sentence(one.reason)),
      index === 0 && lastLines(run, one),
    );
  const allowed = task.allowFailure && " (allowed to fail)";
  return h(
    "section.failed",
    { "aria-label": "Failures" },
    h("h3", `${count(failed)} of ${plural(total(task.counts), "instance")} failed`, allowed),
    h("ul", task.failures.map(entry)),
    failed > task.failures.length &&
      h("a", { href: link(task.name, { state: "failed" }), onclick: showTable }, `List all ${count(failed)} in the table below`),
  );
}
