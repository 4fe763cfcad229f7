// Puts times, sizes and numbers into words, as the command line does.

export const count = (number) => number.toLocaleString("en-US");

export const plural = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;

export const secondsSince = (moment) => Math.max(0, Date.now() / 1000 - moment);

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds > 0 && seconds < 0.095) return `${Math.ceil(seconds * 1000)}ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const whole = Math.round(seconds);
  const [minutes, two] = [Math.floor(whole / 60), (part) => String(part % 60).padStart(2, "0")];
  return minutes < 60 ? `${minutes}m${two(whole)}s` : `${Math.floor(minutes / 60)}h${two(minutes)}m`;
}

/** How long a run or a task took, or has taken so far. */
export function took({ state, started, timed_from, seconds, counts }) {
  return duration(
    (state === "running" || (state === "waiting" && counts?.waiting)) && started
      ? secondsSince(timed_from ?? started)
      : seconds || null,
  );
}

export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes * 1.00005)) / 3));
  return step ? `${(bytes / 1000 ** step).toFixed(1)} ${["kB", "MB", "GB", "TB"][step - 1]}` : `${bytes} B`;
}

export const moment = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function ago(seconds) {
  const minutes = Math.floor(secondsSince(seconds) / 60);
  if (minutes < 60) return minutes ? `${minutes} min ago` : "just now";
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export const isNumber = (text) => /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text ?? "");

const DIGITS = 6;

/** Only a long fraction is rounded, so 1.10 stays as it was written. Zeros stay, so 0.99999999 is not "1". */
function rounded(text, digits) {
  if (!isNumber(text) || !/\.\d{7}/.test(text)) return text;
  const short = (+text).toPrecision(digits);
  return +short && isFinite(short) && short.length < text.length && !short.includes("e+") ? short : text;
}

export const compact = (text) => rounded(text, DIGITS);

/** Like `compact`, for values that are seen together. It keeps enough digits to tell them apart. */
export function compactAmong(texts) {
  const numbers = [...new Set(texts)].filter(isNumber);
  for (let digits = DIGITS; digits <= 15; digits++) {
    const shown = Map.groupBy(numbers, (text) => +rounded(text, digits));
    const clash = (same) => same.length > 1 && same.some((text) => rounded(text, digits) !== text);
    if (![...shown.values()].some(clash)) return (text) => rounded(text, digits);
  }
  return (text) => text;
}

/** The heading for a key such as `params.trees`. */
export const keyName = (key) => (key === "seconds" ? "time" : key.replace(/^(params|results)\./, ""));

export const sentence = (text) =>
  text.replace(/^[a-z]+\b(?![-_.[])/, (word) => word[0].toUpperCase() + word.slice(1));
