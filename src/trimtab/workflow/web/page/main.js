// Chooses the view for the address, and frames it.

import { here } from "./core/address.js";
import { beginUse, endUse, load, outage } from "./core/data.js";
import { h, onRedraw, render } from "./core/dom.js";
import { showShortcuts } from "./core/keys.js";
import { overlays } from "./core/overlays.js";
import { toggleTheme } from "./core/theme.js";
import { icon } from "./parts/icons.js";
import { compareView } from "./views/compare.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";

const LAYOUTS = ["timeline", "tasks"];

const notFound = () =>
  h(
    "div.welcome",
    h("h1", "There is no page at this address"),
    h("p", h("a", { href: "/" }, "Go to the list of runs")),
  );

function view() {
  const { path } = here();
  const [section = "runs", run, layout] = path;
  if (section === "compare" && path.length === 1) return { title: "Compare", body: compareView() };
  if (section !== "runs" || path.length > 3 || (layout && !LAYOUTS.includes(layout)))
    return { title: "Not found", body: notFound() };
  return run ? { title: run, body: runView(run, layout ?? "graph") } : { title: null, body: runsView() };
}

function bar(title) {
  const { value } = load("place", "/api/place", 60_000);
  const tool = (name, label, onclick) =>
    h("button.quiet", { "aria-label": label, title: label, onclick }, icon(name));
  return h(
    "header.bar",
    h("a.brand", { href: "/" }, h("img", { src: "/page/icon.svg", alt: "" }), "trimtab"),
    h(
      "nav.crumbs",
      { "aria-label": "Breadcrumbs" },
      h("a", { href: "/" }, "Runs"),
      title && h("span", { "aria-current": "page" }, title),
    ),
    value &&
      h(
        "span.place",
        { title: `${value.cluster ? "Namespace" : "Folder"} ${value.place}` },
        icon(value.cluster ? "cluster" : "folder"),
        value.place.split("/").at(-1),
      ),
    tool("keyboard", "Keyboard shortcuts", showShortcuts),
    tool("theme", "Switch between light and dark", toggleTheme),
  );
}

let shown;

onRedraw(() => {
  beginUse();
  const { title, body } = view();
  const main = () => document.querySelector("main");
  render(document.getElementById("page"), [
    h("button.skip", { onclick: () => main().focus() }, "Skip to the content"),
    bar(title),
    outage() && h("p.outage", { role: "alert" }, outage()),
    h("main", { key: `view ${title}`, tabindex: -1 }, body),
    overlays(),
  ]);
  endUse();
  document.title = `${title ?? "Runs"} · trimtab`;
  // The focused link was removed with the previous view.
  if (shown !== undefined && shown !== title) main().focus({ preventScroll: true });
  shown = title;
});
