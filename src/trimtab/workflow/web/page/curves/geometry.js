// Turns a chart's numbers into axes and paths.

import { numberLabel, roundTicks } from "../parts/scales.js";

export const HEIGHT = 230;
export const MARGIN = { left: 60, right: 18, top: 12, bottom: 26 };

/** A moving average that forgets at the rate `1 - weight`, and that does not lean towards zero at its start. */
export function smoothed(values, weight) {
  let [mean, total] = [0, 0];
  return values.map((value) => {
    total = total * weight + 1;
    return (mean = mean * (1 - 1 / total) + value / total);
  });
}

const extent = (values) =>
  values.reduce(([a, b], v) => [Math.min(a, v), Math.max(b, v)], [Infinity, -Infinity]);

function axis(values, [from, to], { log = false, margin = 0, mostTicks }) {
  const warp = log ? Math.log10 : (value) => value;
  // Halved, so that the distance between the largest floats is still finite.
  const half = (value) => warp(value) / 2;
  let [low, high] = values.length ? extent(values).map(half) : [0, 0.5];
  const room = (high - low) * margin || (high > low ? 0 : Math.abs(low) * 0.1 || 0.5);
  [low, high] = [low - room, high + room];
  const ticks = log ? logTicks(2 * low, 2 * high, mostTicks) : roundTicks(2 * low, 2 * high, mostTicks);
  return {
    at: (value) => from + ((half(value) - low) / (high - low)) * (to - from),
    valueAt: (place) => 2 * (low + ((place - from) / (to - from)) * (high - low)),
    ticks: (values.length ? ticks : []).map((value) => [value, numberLabel(+value.toPrecision(12))]),
  };
}

function logTicks(low, high, most) {
  if (high - low < 1) return roundTicks(10 ** low, 10 ** high, most);
  const powers = roundTicks(Math.floor(low), high, Math.min(most, high - Math.floor(low)));
  const factors = high - low < 2.5 ? [1, 2, 5] : [1];
  return (factors.length > 1 ? [0, 1, 2, 3].map((step) => Math.floor(low) + step) : powers)
    .flatMap((power) => factors.map((factor) => factor * 10 ** power))
    .filter((value) => Math.log10(value) >= low && Math.log10(value) <= high);
}

/** The lines' points are `[step, value]`. Those that a log scale cannot show break the line. */
function path(points, x, y, fits) {
  let isJoined = false;
  const segments = points.map(([step, value]) => {
    const wasJoined = isJoined;
    if (!(isJoined = fits(value))) return "";
    const place = `${x.at(step).toFixed(1)} ${y.at(value).toFixed(1)}`;
    return wasJoined ? `L${place}` : `M${place}h0`;
  });
  return segments.join("");
}

export function layOut(lines, width, { log, smoothing }) {
  const fits = (value) => !log || value > 0;
  // A group forgets as much as its points would one by one, so a zoom does not change the smoothed value.
  const smooths = lines.map((line) =>
    smoothed(line.means, smoothing ** ((line.points - line.not_finite) / line.steps.length)),
  );
  const extremes = lines.flatMap((line, index) => [...line.lows, ...line.highs, ...smooths[index]]);
  const x = axis(
    lines.flatMap((line) => line.ends),
    [MARGIN.left, width - MARGIN.right],
    { mostTicks: Math.max(2, Math.floor(width / 100)) },
  );
  const y = axis(extremes.filter(fits), [HEIGHT - MARGIN.bottom, MARGIN.top], {
    log,
    margin: 0.05,
    mostTicks: 6,
  });
  const placed = lines.map((line, number) => {
    const smooth = smooths[number];
    // Through the lowest and the highest value of each group, so that no spike is lost.
    const raw = line.steps.flatMap((step, index) => {
      const [low, high] = [line.lows[index], line.highs[index]];
      return (low === high ? [low] : index % 2 ? [low, high] : [high, low]).map((value) => [step, value]);
    });
    const trend = line.steps.map((step, index) => [step, smooth[index]]);
    return { ...line, smooth, raw: path(raw, x, y, fits), trend: smoothing > 0 && path(trend, x, y, fits) };
  });
  return { x, y, lines: placed, fits, hidesSome: !extremes.every(fits) };
}
