// A run as a graph of boxes. A matrix is one box, however many instances it has.

import { h, redraw } from "../core/dom.js";
import { count, took } from "../core/format.js";
import { icon } from "./icons.js";
import { BOX, layOut } from "./layout.js";
import { inWords, mark, shares, total } from "./states.js";

const PADDING = 48;
// Below this names are hard to read, so a wider graph scrolls.
const SMALLEST_FIT = 0.7;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let last = {};
let room = 1200;

function remembered(run) {
  const shape = JSON.stringify([run.name, run.tasks.map(({ name, needs, final }) => [name, needs, final])]);
  if (last.shape !== shape) last = { shape, layout: layOut(run.tasks) };
  return last;
}

function caption(task) {
  if (task.counts)
    return h(
      "span.caption",
      shares(task.counts),
      task.counts.failed && h("span.failures", `${count(task.counts.failed)} failed`),
      !task.counts.failed && took(task),
    );
  const running = task.reason ? "queued" : null;
  const words = { waiting: "needs approval", succeeded: null, running }[task.state];
  const parts = [
    task.final && "finally",
    words === undefined ? task.state : words,
    took(task),
    task.attempts > 1 && `${task.attempts} attempts`,
  ];
  return h("span.caption", parts.filter(Boolean).join(" · ") || task.state);
}

function box(task, { x, y }, href, chosen) {
  return h(
    "a.box",
    {
      key: task.name,
      href,
      title: task.counts
        ? `${task.name}: ${inWords(task.counts)}`
        : [task.name, task.reason].filter(Boolean).join(": "),
      class: `${task.counts ? "matrix" : ""} ${task.final ? "final" : ""}`,
      "data-state": task.state,
      "data-stop": "",
      "aria-current": chosen && "true",
      style: { left: `${x}px`, top: `${y}px`, width: `${BOX.width}px`, height: `${BOX.height}px` },
    },
    mark(task.state),
    h("span.title", h("b", task.name), task.counts && h("span.times", `×${count(total(task.counts))}`)),
    caption(task),
  );
}

function moveFocus(event) {
  const [from, direction] = [event.target.closest(".box"), DIRECTIONS[event.key]];
  if (!from || !direction || event.altKey || event.metaKey) return;
  const cost = (to) => {
    const [x, y] = [to.offsetLeft - from.offsetLeft, to.offsetTop - from.offsetTop];
    const [along, aside] = [
      x * direction[0] + y * direction[1],
      Math.abs(x * direction[1] + y * direction[0]),
    ];
    return along > 0 ? along + 2 * aside : Infinity;
  };
  const boxes = [...from.parentNode.querySelectorAll(".box")];
  boxes.reduce((best, other) => (cost(other) < cost(best) ? other : best), from).focus();
  event.preventDefault();
}

function drag(event) {
  if (event.pointerType === "mouse" && event.buttons === 1 && !event.target.closest(".box")) {
    event.currentTarget.scrollBy(-event.movementX, -event.movementY);
  }
}

function reveal(frame) {
  const chosen = frame.querySelector("[aria-current]");
  if (!chosen) return;
  const [inner, outer] = [chosen.getBoundingClientRect(), frame.getBoundingClientRect()];
  if (inner.left < outer.left || inner.right > outer.right)
    frame.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  if (inner.top < outer.top || inner.bottom > outer.bottom)
    frame.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
}

export function graph(run, chosen, link) {
  const view = remembered(run);
  const { width, height, places, edges } = view.layout;
  const zoom = view.zoom ?? Math.max(SMALLEST_FIT, Math.min(1, (room - PADDING) / width));
  const zoomBy = (name, label, factor) => {
    const onclick = () => {
      view.zoom = Math.min(1.5, Math.max(0.15, zoom * factor));
      redraw();
    };
    return h("button.quiet", { "aria-label": label, title: label, onclick }, icon(name));
  };
  const drawn = (frame) => {
    if (frame.offsetWidth !== room) {
      room = frame.offsetWidth;
      redraw();
    } else if (frame.revealed !== chosen) {
      frame.revealed = chosen;
      reveal(frame);
    }
  };
  const touches = ({ from, to }) => from === chosen || to === chosen;
  const lines = (selector, some) => h(selector, { d: some.map((edge) => edge.path).join("") });
  return h(
    "div.graph",
    h(
      "div.frame",
      { drawn, onkeydown: moveFocus, onpointermove: drag },
      h(
        "div.sheet",
        { style: { width: `${width}px`, height: `${height}px`, zoom } },
        h(
          "svg",
          { width, height, "aria-hidden": "true" },
          lines("path.edges", edges),
          lines("path.edges.chosen", edges.filter(touches)),
        ),
        run.tasks.map((task) => box(task, places.get(task.name), link(task.name), task.name === chosen)),
      ),
    ),
    h("div.zoom", zoomBy("minus", "Zoom out", 0.8), zoomBy("plus", "Zoom in", 1.25)),
    run.taskCount > run.tasks.length &&
      h(
        "p.footnote",
        `This is ${count(run.tasks.length)} of ${count(run.taskCount)} tasks. Timeline and Tasks have them all.`,
      ),
  );
}
