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

function view() {
  const [section, run, layout] = here().path;
  if (section === "runs") return { title: run, body: runView(run, layout ?? "graph") };
  if (section === "compare") return { title: "Compare", body: compareView() };
  return { title: null, body: runsView() };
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
