// A result plotted across runs or across a matrix. Each colour is one path, however many points it has.

import { changed, go, here } from "../core/address.js";
import { h, redraw } from "../core/dom.js";
import { count, isNumber, keyName, moment } from "../core/format.js";
import { absent, picker } from "./controls.js";
import { numberLabel, scale } from "./scales.js";

const HEIGHT = 290;
const MARGIN = { left: 64, right: 20, top: 14, bottom: 46 };
const MOST_JOINED = 100;
const DENSE = 200;
const REACH = 40;
let width = 900;
let pointedAt = null;

export function axes() {
  const { x, y, color } = here().query;
  return { x, y, color };
}

const laidOut = new WeakMap();

function layOut(data) {
  if (laidOut.get(data)?.width === width) return laidOut.get(data);
  const [across, up] = [width - MARGIN.left - MARGIN.right, HEIGHT - MARGIN.top - MARGIN.bottom];
  const xs = scale(
    data.scale,
    data.points.map((point) => point[1]),
    Math.max(2, Math.floor(across / 110)),
  );
  const ys = scale(
    "number",
    data.points.map((point) => point[2]),
    6,
  );
  const [toLeft, toTop] = [(share) => MARGIN.left + share * across, (share) => MARGIN.top + (1 - share) * up];
  const points = data.points
    .map(([name, x, y, group]) => ({ name, x, y, group, left: toLeft(xs.at(x)), top: toTop(ys.at(y)) }))
    .sort((a, b) => a.left - b.left || b.top - a.top);
  const byValue = (a, b) => (isNumber(a) && isNumber(b) ? a - b : a.localeCompare(b));
  const series = [...Map.groupBy(points, (point) => point.group)].sort(([a], [b]) => byValue(a, b));
  dodge(series, across / new Set(points.map((point) => point.x)).size);
  const drawing = [
    ys.ticks.map(([share, label]) => [
      h("line.grid", { x1: MARGIN.left, x2: width - MARGIN.right, y1: toTop(share), y2: toTop(share) }),
      h("text.y", { x: MARGIN.left - 8, y: toTop(share) }, label),
    ]),
    h("line.axis", { x1: MARGIN.left, x2: width - MARGIN.right, y1: toTop(0), y2: toTop(0) }),
    (xs.given || xs.ticks).map(([share, label]) =>
      h("text.x", { x: toLeft(share), y: toTop(0) + 18 }, label),
    ),
    h("text.x.title", { x: toLeft(0.5), y: HEIGHT - 6 }, keyName(data.x), xs.log && " (log scale)"),
    series.map(([, members], index) => drawSeries(members, index, data)),
  ];
  laidOut.set(data, { width, points, series, drawing });
  return laidOut.get(data);
}

/** Where several colors have several points at one x, each color is shifted sideways a little. */
function dodge(series, room) {
  const repeats = ([, points]) => new Set(points.map((point) => point.x)).size < points.length;
  if (!series.some(repeats)) return;
  const step = Math.min(9, room / series.length / 2);
  series.forEach(([, points], index) => {
    for (const point of points) point.left += (index - (series.length - 1) / 2) * step;
  });
}

/** A color's line goes through the mean at each x. */
function drawSeries(points, index, data) {
  const place = (left, top) => `${left.toFixed(1)} ${top.toFixed(1)}`;
  const stacks = [...Map.groupBy(points, (point) => point.left)];
  const mean = ([left, stack]) => place(left, stack.reduce((sum, { top }) => sum + top, 0) / stack.length);
  return h(
    "g.series",
    { "data-series": index % 8, class: data.points.length > DENSE && "dense" },
    data.scale !== "category" &&
      stacks.length <= MOST_JOINED &&
      h("path.join", { d: `M${stacks.map(mean).join("L")}` }),
    h("path.points", { d: points.map(({ left, top }) => `M${place(left, top)}h0`).join("") }),
  );
}

function point(at) {
  if (pointedAt === (at?.name ?? null)) return;
  pointedAt = at?.name ?? null;
  redraw();
}

function nearest(points, event) {
  const box = event.currentTarget.getBoundingClientRect();
  const distance = ({ left, top }) =>
    Math.hypot(left - event.clientX + box.left, top - event.clientY + box.top);
  const best = points.reduce((one, other) => (distance(other) < distance(one) ? other : one));
  return distance(best) < REACH ? best : null;
}

function neighbour(points, current, key) {
  const order = key === "ArrowUp" || key === "ArrowDown" ? points.toSorted((a, b) => a.y - b.y) : points;
  const by = key === "ArrowRight" || key === "ArrowUp" ? 1 : -1;
  return current
    ? (order[order.indexOf(current) + by] ?? current)
    : order.at(key === "ArrowUp" || key === "ArrowLeft" ? -1 : 0);
}

function tip(current, data) {
  const x = { time: moment, number: numberLabel, category: String }[data.scale](current.x);
  const side =
    current.left > width / 2
      ? { right: `${width - current.left + 14}px` }
      : { left: `${current.left + 14}px` };
  return h(
    "div.tip",
    { style: { ...side, top: `${Math.min(current.top, HEIGHT - 90)}px` } },
    h("b", current.name),
    h("span", `${keyName(data.y)}: ${numberLabel(current.y)}`),
    h("span", `${keyName(data.x)}: ${x}`),
  );
}

function canvas(data, link) {
  const { points, drawing } = layOut(data);
  const current = points.find(({ name }) => name === pointedAt);
  const measure = (element) => {
    if (element.clientWidth === width) return;
    width = element.clientWidth;
    redraw();
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && current) go(link(current.name));
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    point(neighbour(points, current, event.key));
  };
  return h(
    "div.canvas",
    {
      drawn: measure,
      tabindex: 0,
      role: "application",
      "aria-label": `Plot of ${keyName(data.y)} by ${keyName(data.x)}. The arrow keys go through its points.`,
      class: current && "pointing",
      onpointermove: (event) => point(nearest(points, event)),
      onpointerleave: () => point(null),
      onblur: () => point(null),
      onclick: (event) => nearest(points, event) && go(link(nearest(points, event).name)),
      onkeydown,
    },
    h(
      "svg",
      { width, height: HEIGHT, "aria-hidden": "true" },
      drawing,
      current && h("circle.ring", { cx: current.left, cy: current.top, r: 8 }),
    ),
    h("div", { "aria-live": "polite" }, current && tip(current, data)),
  );
}

export function plot(slot, { link, pin = {} }) {
  const data = slot.value;
  if (!data) return h("div.plot", absent(slot));
  const pick = (name, label, keys) =>
    picker(
      label,
      keys.map((key) => [key, keyName(key)]),
      data[name],
      (key) => go(changed({ ...pin, [name]: key })),
    );
  const extreme = (word, sign) => {
    const [name, , value] = data.points.reduce((one, other) =>
      sign * other[2] > sign * one[2] ? other : one,
    );
    return h(
      "a",
      { key: word, href: link(name), title: name },
      `${word} `,
      h("b", numberLabel(+value.toPrecision(6))),
    );
  };
  const legend = ([group], index) => h("span.series", { "data-series": index % 8 }, group || "none");
  const unplotted = data.rows - data.points.length;
  return h(
    "div.plot",
    h(
      "div.toolbar",
      h("label", "Plot", pick("y", "Result to plot", data.ys)),
      h("label", "by", pick("x", "Horizontal axis", data.xs)),
      data.colors.length > 0 && h("label", "color", pick("color", "Color", [...data.colors, "none"])),
      data.color !== "none" && data.points.length > 0 && h("span.legend", layOut(data).series.map(legend)),
      h(
        "span.extremes",
        unplotted > 0 &&
          h(
            "span",
            data.measured > data.points.length
              ? `a sample of ${count(data.points.length)}`
              : `${count(unplotted)} with no value`,
          ),
        data.points.length > 1 && [extreme("lowest", -1), extreme("highest", 1)],
      ),
    ),
    data.points.length ? canvas(data, link) : h("p.empty", "There is nothing to plot yet."),
  );
}
