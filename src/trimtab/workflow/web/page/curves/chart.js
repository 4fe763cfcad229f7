// One metric's chart: a line for each run or instance, the values under the pointer, and dragging to zoom.

import { h, redraw } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { numberLabel } from "../parts/scales.js";
import { HEIGHT, MARGIN, layOut } from "./geometry.js";

const COLORS = 8;
const SHORTEST_DRAG = 6;
const KEY_STRIDE = 8;
const FEW_POINTS = 30;
const BOTTOM = HEIGHT - MARGIN.bottom;
// All charts are equally wide.
let width = 480;
// The chart under the pointer, the pointer's place in it, and where a drag began.
let pointer = {};
const drawings = new WeakMap();

export const styleOf = (style) => ({
  "data-series": style % COLORS,
  "data-dash": Math.floor(style / COLORS),
});

const short = (value) => numberLabel(+value.toPrecision(6));

function drawLine(line, { x, y, fits }, chosen) {
  const dot = (step, index) =>
    fits(line.means[index]) && h("circle", { cx: x.at(step), cy: y.at(line.means[index]), r: 2.5 });
  return h(
    "g.series",
    { key: line.style, ...styleOf(line.style), class: chosen != null && chosen !== line.style && "dimmed" },
    h("path.raw", { d: line.raw, class: line.trend && "faint" }),
    line.trend && h("path.trend", { d: line.trend }),
    line.points <= FEW_POINTS && line.steps.map(dot),
    line.gaps.length > 0 &&
      h("path.gaps", { d: line.gaps.map((step) => `M${x.at(step).toFixed(1)} 2v6`).join("") }),
  );
}

/** It is kept, so that a move of the pointer does not lay the lines out again. */
function drawingOf(data, options) {
  const key = `${width} ${options.log} ${options.smoothing} ${options.chosen}`;
  if (drawings.get(data)?.key === key) return drawings.get(data);
  const laid = layOut(data.lines, width, options);
  const right = width - MARGIN.right;
  const shapes = [
    laid.y.ticks.map(([value, label]) => [
      h("line.grid", { x1: MARGIN.left, x2: right, y1: laid.y.at(value), y2: laid.y.at(value) }),
      h("text.y", { x: MARGIN.left - 8, y: laid.y.at(value) }, label),
    ]),
    h("line.axis", { x1: MARGIN.left, x2: right, y1: BOTTOM, y2: BOTTOM }),
    laid.x.ticks.map(([value, label]) => h("text.x", { x: laid.x.at(value), y: BOTTOM + 17 }, label)),
    laid.lines.map((line) => drawLine(line, laid, options.chosen)),
  ];
  return drawings.set(data, { ...laid, key, shapes }).get(data);
}

/** Each line's group that is nearest to the pointer, highest first. */
function readings({ x, lines }) {
  const step = x.valueAt(pointer.left);
  const distance = (line, index) => Math.abs(line.steps[index] - step);
  return lines
    .filter((line) => line.steps.length > 0)
    .map((line) => [
      line,
      line.steps.reduce((a, _, b) => (distance(line, b) <= distance(line, a) ? b : a), 0),
    ])
    .sort(([one, a], [other, b]) => other.smooth[b] - one.smooth[a]);
}

function tip(found, { legend, smoothing }) {
  const row = ([line, index]) => {
    const [low, high, step] = [line.lows[index], line.highs[index], line.steps[index]];
    const isGroup = line.points > line.steps.length + line.not_finite;
    return h(
      "p",
      h("span.series", styleOf(line.style), legend.length > 1 && legend[line.style].label),
      h("b", low === high ? short(low) : `${short(low)} to ${short(high)}`),
      smoothing > 0 && h("span", `smoothed ${short(line.smooth[index])}`),
      h("span", `${isGroup ? "near" : "at"} step ${numberLabel(isGroup ? +step.toPrecision(6) : step)}`),
    );
  };
  const isRight = pointer.left > width / 2;
  const offset = (isRight ? width - pointer.left : pointer.left) + 12;
  const place = { [isRight ? "right" : "left"]: `${offset}px`, "max-width": `${width - offset}px` };
  return h("div.tip", { style: { ...place, top: `${MARGIN.top}px` } }, found.map(row));
}

function handlers(name, { x }, zoom) {
  const inside = (left) => Math.max(MARGIN.left, Math.min(width - MARGIN.right, left));
  const leftOf = (event) => inside(event.clientX - event.currentTarget.getBoundingClientRect().left);
  const point = (next) => {
    pointer = next;
    redraw();
  };
  return {
    onpointermove: (event) => point({ name, left: leftOf(event), from: pointer.from }),
    onpointerleave: () => point({}),
    onblur: () => pointer.name === name && point({}),
    onpointerdown: (event) => {
      if (event.button) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      point({ name, left: leftOf(event), from: leftOf(event) });
    },
    onpointerup: () => {
      const { from, left } = pointer;
      point({ name, left });
      if (Math.abs(left - from) >= SHORTEST_DRAG)
        zoom(x.valueAt(Math.min(from, left)), x.valueAt(Math.max(from, left)));
    },
    onkeydown: (event) => {
      const by = { ArrowLeft: -KEY_STRIDE, ArrowRight: KEY_STRIDE }[event.key];
      if (!by) return;
      event.preventDefault();
      point({ name, left: inside(pointer.name === name ? pointer.left + by : by > 0 ? 0 : width) });
    },
  };
}

function measure(element) {
  if (Math.abs(element.clientWidth - width) <= 1 || !element.clientWidth) return;
  width = element.clientWidth;
  redraw();
}

/** `options` has `log`, `smoothing`, the `legend`, the `chosen` line, and `zoom`, which takes two steps. */
export function chart(data, options) {
  const drawing = drawingOf(data, options);
  const { x, y, fits } = drawing;
  const found = pointer.name === data.name ? readings(drawing) : [];
  const sum = (key) => data.lines.reduce((total, line) => total + line[key], 0);
  const ring = ([line, index]) =>
    fits(line.smooth[index]) &&
    h("circle.ring", { cx: x.at(line.steps[index]), cy: y.at(line.smooth[index]), r: 4 });
  const dragged = found.length > 0 && pointer.from != null;
  return h(
    "figure.chart",
    { key: data.name, "aria-label": data.name },
    h(
      "figcaption",
      h("h3", { title: data.name }, data.name),
      data.lines.length === 1 && h("b", { title: "The latest value" }, data.lines[0].last),
      sum("not_finite") > 0 && h("span.caveat", `${count(sum("not_finite"))} NaN or infinite`),
      drawing.hidesSome && h("span.caveat", "values ≤ 0 are not drawn"),
      h("span.muted", plural(sum("points"), "point")),
    ),
    h(
      "div.canvas",
      {
        drawn: measure,
        tabindex: 0,
        role: "application",
        "aria-label": `${data.name} by step. The left and right arrow keys go along it.`,
        ...handlers(data.name, drawing, options.zoom),
      },
      h(
        "svg",
        { width, height: HEIGHT, "aria-hidden": "true" },
        drawing.shapes,
        found.map(ring),
        dragged &&
          h("rect.dragged", {
            x: Math.min(pointer.from, pointer.left),
            width: Math.abs(pointer.from - pointer.left),
            height: BOTTOM,
          }),
      ),
      h("div", { "aria-live": "polite" }, found.length > 0 && tip(found, options)),
    ),
  );
}
