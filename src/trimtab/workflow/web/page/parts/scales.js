// Maps values to positions along an axis, and chooses its ticks.

function roundTicks(low, high, most) {
  const rough = (high - low) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  return multiples(low, high, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from(
    { length: length > 0 && length < 100 ? length : 0 },
    (_, index) => (first + index) * step,
  );
}

const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const DAY = 86400;

export function clockTicks(low, high, most) {
  const rough = (high - low) / most;
  if (rough < 0.5) return roundTicks(low, high, most);
  return multiples(low, high, CLOCK_STEPS.find((step) => step >= rough) ?? Math.ceil(rough / DAY) * DAY);
}

export function numberLabel(value) {
  const rounded = Number(value.toPrecision(10));
  const magnitude = Math.abs(rounded);
  return magnitude && (magnitude < 1e-4 || magnitude >= 1e7)
    ? rounded.toExponential().replace("+", "")
    : String(rounded);
}

function padded(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = (high - low) * 0.06 || Math.abs(low) * 0.1 || 1;
  return [low - margin, high + margin];
}

/** `at(value)` lies between 0 and 1, and each tick is such a position with its label. */
export function scale(kind, values, mostTicks) {
  const distinct = [...new Set(values)];
  if (kind === "category") {
    const places = new Map(distinct.map((value, index) => [value, (index + 0.5) / distinct.length]));
    const every = Math.ceil(distinct.length / mostTicks);
    const short = (text) => (text.length > 16 ? `${text.slice(0, 15)}…` : text);
    const ticks = distinct
      .filter((_, index) => index % every === 0)
      .map((value) => [places.get(value), short(value)]);
    return { at: (value) => places.get(value), ticks };
  }
  const sorted = distinct.toSorted((a, b) => a - b);
  // Learning rates and the like: spread over decades, with most of them at the low end.
  const log =
    kind === "number" &&
    sorted[0] > 0 &&
    sorted.at(-1) / sorted[0] >= 99 &&
    sorted.length > 2 &&
    sorted[(sorted.length - 1) >> 1] < sorted.at(-1) / 8;
  const warp = log ? Math.log10 : (value) => value;
  const [low, high] =
    kind === "time" && sorted.length === 1 ? [sorted[0] - 60, sorted[0] + 60] : padded(sorted.map(warp));
  const at = (value) => (warp(value) - low) / (high - low);
  if (kind === "time") {
    const offset = new Date(low * 1000).getTimezoneOffset() * 60;
    const ticks = clockTicks(low - offset, high - offset, Math.min(mostTicks, high - low)).map(
      (tick) => tick + offset,
    );
    const day = high - low > DAY ? { month: "short", day: "numeric" } : {};
    const clock = ticks[1] - ticks[0] >= DAY ? {} : { hour: "numeric", minute: "2-digit" };
    const style = { ...day, ...clock, second: high - low < 60 * mostTicks ? "2-digit" : undefined };
    return {
      at,
      ticks: ticks.map((tick) => [at(tick), new Date(tick * 1000).toLocaleString(undefined, style)]),
    };
  }
  const apart = sorted.every((value, index) => !index || at(value) - at(sorted[index - 1]) > 0.6 / mostTicks);
  const decades = () => multiples(low, high, Math.ceil((high - low) / mostTicks)).map((power) => 10 ** power);
  const asGiven =
    sorted.length <= mostTicks && apart && sorted.every((value) => numberLabel(value).length < 7);
  return {
    at,
    log,
    ticks: (log ? decades() : roundTicks(low, high, mostTicks)).map(labelled),
    given: asGiven && sorted.map(labelled),
  };

  function labelled(value) {
    return [at(value), numberLabel(value)];
  }
}
