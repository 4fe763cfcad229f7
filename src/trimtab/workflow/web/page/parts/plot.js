// A result plotted across runs or across a matrix. Each colour is one path, however many points it has.

import { changed, go, here } from "../core/address.js";
import { h, redraw } from "../core/dom.js";
import { compactAmong, count, isNumber, keyName, moment, plural } from "../core/format.js";
import { absent, picker } from "./controls.js";
import { scale } from "./scales.js";
import { DOT, covered, dodge, separate } from "./spread.js";

const HEIGHT = 290;
const MARGIN = { left: 64, right: 20, top: 14, bottom: 46 };
const MOST_JOINED = 100;
const MOST_NAMED = 3;
const CHARACTER = 7;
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
  const ys = scale(
    "number",
    data.points.map((point) => point[2]),
    6,
  );
  const margin = Math.max(MARGIN.left, ...ys.ticks.map(([, label]) => (label.length + 2) * CHARACTER));
  const [across, up] = [width - margin - MARGIN.right, HEIGHT - MARGIN.top - MARGIN.bottom];
  const xs = scale(
    data.scale,
    data.points.map((point) => point[1]),
    Math.max(2, Math.floor(across / 110)),
  );
  const [toLeft, toTop] = [(share) => margin + share * across, (share) => MARGIN.top + (1 - share) * up];
  const topOf = (y) => toTop(ys.at(y));
  const points = data.points
    .map(([name, x, y, group]) => ({ name, x, y, group, left: toLeft(xs.at(x)), top: topOf(y) }))
    .sort((a, b) => a.left - b.left || b.top - a.top);
  const byValue = (a, b) => (isNumber(a) && isNumber(b) ? a - b : String(a).localeCompare(b));
  const series = [...Map.groupBy(points, (point) => point.group)].sort(([a], [b]) => byValue(a, b));
  const room = across / new Set(points.map((point) => point.x)).size;
  dodge(series, room);
  const lines = series.map(([, members]) => meanLine(members, topOf, data));
  if (points.length <= DENSE) separate(points, Math.max(room, 4 * DOT));
  const drawing = [
    ys.ticks.map(([share, label]) => [
      h("line.grid", { x1: margin, x2: width - MARGIN.right, y1: toTop(share), y2: toTop(share) }),
      h("text.y", { x: margin - 8, y: toTop(share) }, label),
    ]),
    h("line.axis", { x1: margin, x2: width - MARGIN.right, y1: toTop(0), y2: toTop(0) }),
    (xs.given || xs.ticks).map(([share, label]) =>
      h("text.x", { x: toLeft(share), y: toTop(0) + 18 }, label),
    ),
    h("text.x.title", { x: toLeft(0.5), y: HEIGHT - 6 }, keyName(data.x), xs.log && " (log scale)"),
    ys.log && h("text.title", { x: margin, y: 10 }, `${keyName(data.y)} (log scale)`),
    series.map(([, members], index) => drawSeries(members, lines[index], index, data)),
  ];
  laidOut.set(data, {
    width,
    points,
    series,
    drawing,
    hidden: covered(points),
    inDrawingOrder: series.flatMap(([, members]) => members),
  });
  return laidOut.get(data);
}

const place = (left, top) => `${left.toFixed(1)} ${top.toFixed(1)}`;

/** A color's line goes through the mean of the values at each x. A sample has no line, as its mean is another. */
function meanLine(points, topOf, data) {
  const stacks = [...Map.groupBy(points, (point) => point.x).values()];
  if (data.scale === "category" || stacks.length > MOST_JOINED || data.measured > data.points.length)
    return null;
  const mean = (stack) => stack.reduce((sum, { y }) => sum + y / stack.length, 0);
  return `M${stacks.map((stack) => place(stack[0].left, topOf(mean(stack)))).join("L")}`;
}

function drawSeries(points, line, index, data) {
  return h(
    "g.series",
    { "data-series": index % 8, class: data.points.length > DENSE && "dense" },
    line && h("path.join", { d: line }),
    h("path.points", { d: points.map(({ left, top }) => `M${place(left, top)}h0`).join("") }),
  );
}

function point(at) {
  if (pointedAt === (at?.name ?? null)) return;
  pointedAt = at?.name ?? null;
  redraw();
}

/** Of dots in one place, this is the one that was drawn last, whose color is seen. */
function nearest(points, event) {
  const box = event.currentTarget.getBoundingClientRect();
  const distance = ({ left, top }) =>
    Math.hypot(left - event.clientX + box.left, top - event.clientY + box.top);
  const best = points.reduce((one, other) => (distance(other) < distance(one) + 1e-6 ? other : one));
  return distance(best) < REACH ? best : null;
}

function neighbour(points, current, key) {
  const order = key === "ArrowUp" || key === "ArrowDown" ? points.toSorted((a, b) => a.y - b.y) : points;
  const by = key === "ArrowRight" || key === "ArrowUp" ? 1 : -1;
  return current
    ? (order[order.indexOf(current) + by] ?? current)
    : order.at(key === "ArrowUp" || key === "ArrowLeft" ? -1 : 0);
}

function tip(current, points, data) {
  const x = data.scale === "time" ? moment(current.x) : current.x;
  const near = points.filter(
    (other) => other !== current && Math.hypot(other.left - current.left, other.top - current.top) <= DOT / 4,
  );
  const names = near.slice(0, MOST_NAMED).map(({ name }) => name);
  if (near.length > MOST_NAMED) names.push(`${count(near.length - MOST_NAMED)} more`);
  const side =
    current.left > width / 2
      ? { right: `${width - current.left + 14}px` }
      : { left: `${current.left + 14}px` };
  return h(
    "div.tip",
    { style: { ...side, top: `${Math.min(current.top, HEIGHT - 90)}px` } },
    h("b", current.name),
    h("span", `${keyName(data.y)}: ${current.y}`),
    h("span", `${keyName(data.x)}: ${x}`),
    data.color !== "none" && h("span", `${keyName(data.color)}: ${current.group ?? "no value"}`),
    names.length > 0 && h("span", `Also here: ${names.join(", ")}. The arrow keys reach each.`),
  );
}

function canvas(data, link) {
  const { points, drawing, inDrawingOrder } = layOut(data);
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
      onpointermove: (event) => point(nearest(inDrawingOrder, event)),
      onpointerleave: () => point(null),
      onblur: () => point(null),
      onclick: (event) => nearest(inDrawingOrder, event) && go(link(nearest(inDrawingOrder, event).name)),
      onkeydown,
    },
    h(
      "svg",
      { width, height: HEIGHT, "aria-hidden": "true" },
      drawing,
      current && h("circle.ring", { cx: current.left, cy: current.top, r: 8 }),
    ),
    h("div", { "aria-live": "polite" }, current && tip(current, points, data)),
  );
}

function extremes(data, link) {
  const values = [...new Set(data.points.map((point) => point[2]))].sort((a, b) => a - b);
  // Each keeps the digits that tell it from the next best.
  const extreme = (word, [value, next]) => {
    const names = data.points.filter((point) => point[2] === value).map(([name]) => name);
    const compact = compactAmong([String(value), String(next)]);
    const tied =
      names.length > 1 && (data.measured > data.points.length ? " (tied)" : ` (${count(names.length)} tied)`);
    return h(
      "a",
      { key: word, href: link(names[0]), title: names[0] },
      `${word} `,
      h("b", compact(String(value))),
      tied,
    );
  };
  return [extreme("lowest", values), extreme("highest", values.toReversed())];
}

/** Says what the plot leaves out. */
function omissions(data) {
  const { rows, measured, points, refused, moreChoices, unread } = data;
  const hidden = points.length && layOut(data).hidden;
  const notes = [
    refused.length > 0 &&
      `The address asks for ${refused.map(keyName).join(" and ")}, which cannot be used here.`,
    rows > measured &&
      `${count(rows - measured)} of ${count(rows)} have no value to plot, or NaN or infinity.`,
    measured > points.length && `This is a sample of ${count(points.length)} of ${count(measured)} points.`,
    hidden > 0 && `${plural(hidden, "point lies", "points lie")} under others. Point at a dot to see which.`,
    moreChoices > 0 &&
      `The menu leaves out ${plural(moreChoices, "result")}. Name one in the address: y=results.NAME.`,
    unread > 0 && `For ${plural(unread, "run")}, only the results in the list of runs can be plotted.`,
  ];
  return notes.some(Boolean) && h("p.footnote", notes.filter(Boolean).join(" "));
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
  const legend = ([group], index) =>
    h("span.series", { "data-series": index % 8, title: group }, group ?? "no value");
  return h(
    "div.plot",
    h(
      "div.toolbar",
      h("label", "Plot", pick("y", "Result to plot", data.ys)),
      h("label", "by", pick("x", "Horizontal axis", data.xs)),
      data.colors.length > 0 && h("label", "color", pick("color", "Color", [...data.colors, "none"])),
      data.color !== "none" && data.points.length > 0 && h("span.legend", layOut(data).series.map(legend)),
      data.points.length > 1 && h("span.extremes", extremes(data, link)),
    ),
    data.points.length ? canvas(data, link) : h("p.empty", "There is nothing to plot yet."),
    omissions(data),
  );
}
