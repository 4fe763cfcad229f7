// Moves a plot's dots sideways, so that one does not hide another.

export const DOT = 8;
const SHIFTS = [0, 1, -1, 2, -2, 3, -3];

/** Where several colors have several points at one x, each color is shifted a little. */
export function dodge(series, room) {
  const repeats = ([, points]) => new Set(points.map((point) => point.x)).size < points.length;
  if (!series.some(repeats)) return;
  const step = Math.min(DOT + 1, room / series.length / 2);
  series.forEach(([, points], index) => {
    for (const point of points) point.left += (index - (series.length - 1) / 2) * step;
  });
}

/** How many dots lie right under another. */
export const covered = (points) =>
  points.length - new Set(points.map(({ left, top }) => `${Math.round(left)} ${Math.round(top)}`)).size;

/** Gives a dot that lies on another the nearest free place, if there is one within a third of `room`. */
export function separate(points, room) {
  const placed = [];
  const isFree = (left, top) =>
    placed.every((other) => Math.hypot(other.left - left, other.top - top) > DOT / 2);
  const shifts = SHIFTS.map((shift) => shift * (DOT + 1)).filter((shift) => Math.abs(shift) <= room / 3);
  for (const point of points) {
    point.left += shifts.find((shift) => isFree(point.left + shift, point.top)) ?? 0;
    placed.push(point);
  }
}
