// Maps values to positions along an axis, and chooses its ticks.

export function roundTicks(low, high, most) {
  const rough = (high - low) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  return multiples(low, high, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from(
    { length: length > 0 && length < 100 ? length : 0 },
    (_, index) => +((first + index) * step).toPrecision(15),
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
  const rounded = Number(value.toPrecision(15));
  const magnitude = Math.abs(rounded);
  return magnitude && (magnitude < 1e-4 || magnitude >= 1e7)
    ? rounded.toExponential().replace("+", "")
    : String(rounded);
}

/** The ends of an axis, a little beyond its sorted values. */
function ends(sorted, marginOfOne) {
  const margin = (sorted.at(-1) - sorted[0]) * 0.06 || marginOfOne;
  return [sorted[0] - margin, sorted.at(-1) + margin];
}

function categories(values, mostTicks) {
  const places = new Map(values.map((value, index) => [value, (index + 0.5) / values.length]));
  const labelled = values.filter((_, index) => index % Math.ceil(values.length / mostTicks) === 0);
  const short = (text) => (text.length > 16 ? `${text.slice(0, 7)}…${text.slice(-8)}` : text);
  return {
    at: (value) => places.get(value),
    ticks: labelled.map((value) => [places.get(value), short(value)]),
  };
}

function times(sorted, mostTicks) {
  const [low, high] = ends(sorted, 60);
  const at = (value) => (value - low) / (high - low);
  // Ticks fall on round local times.
  const offset = new Date(low * 1000).getTimezoneOffset() * 60;
  const local = clockTicks(low - offset, high - offset, Math.min(mostTicks, high - low));
  const step = local[1] - local[0];
  const style = {
    ...(high - low > DAY && { month: "short", day: "numeric" }),
    ...(!(step >= DAY) && { hour: "numeric", minute: "2-digit" }),
    ...(step < 60 && { second: "2-digit" }),
  };
  const tick = (moment) => [at(moment), new Date(moment * 1000).toLocaleString(undefined, style)];
  return { at, ticks: local.map((moment) => tick(moment + offset)) };
}

/** Whether to use a log scale: the values span powers of ten, and most are at the low end. */
function suitsLog(sorted) {
  const [least, middle, most] = [sorted[0], sorted[(sorted.length - 1) >> 1], sorted.at(-1)];
  return sorted.length > 2 && least > 0 && most / least >= 99 && middle < most / 8;
}

/** `given` has a tick at each value, if they are few, short and apart. */
function numbers(sorted, mostTicks) {
  const log = suitsLog(sorted);
  const warp = log ? Math.log10 : (value) => value;
  const [low, high] = ends(sorted.map(warp), Math.abs(sorted[0]) * 0.1 || 1);
  const at = (value) => (warp(value) - low) / (high - low);
  const tick = (value) => [at(value), numberLabel(value)];
  const round = log
    ? multiples(low, high, Math.ceil((high - low) / mostTicks)).map((power) => 10 ** power)
    : roundTicks(low, high, mostTicks);
  const fits = (value, index) =>
    numberLabel(value).length < 7 && (!index || at(value) - at(sorted[index - 1]) > 0.6 / mostTicks);
  return {
    at,
    log,
    ticks: round.map(tick),
    given: sorted.length <= mostTicks && sorted.every(fits) && sorted.map(tick),
  };
}

/** `at(value)` lies between 0 and 1, and each tick is such a position with its label. */
export function scale(kind, values, mostTicks) {
  const distinct = [...new Set(values)];
  if (kind === "category") return categories(distinct, mostTicks);
  return (kind === "time" ? times : numbers)(
    distinct.sort((a, b) => a - b),
    mostTicks,
  );
}
