// The part of a log that the page has loaded. It moves as the user scrolls, so a log of any size costs the same.
// The server draws a stretch of bytes at a time. A later stretch may draw over the rows of an earlier one.

import { Outage } from "../core/data.js";

const MOST_LINES = 1200;
const MOST_CHARACTERS = 400_000;
// A stretch with fewer lines takes in the next, so that a live progress bar does not make a long list.
const FEW_LINES = 50;

/** `top` and `bottom` are the cursor's rows at `start` and at `next`, where the next stretch begins. */
function stretch({ start, end, next, moved = 0, lines }, top) {
  const rows = new Map(lines.map(([row, text]) => [top + row, text]));
  return { start, end, next, top, bottom: top + moved, rows };
}

/** Each line is its row and its text. */
function overlaid(stretches) {
  const rows = new Map(stretches.flatMap((one) => [...one.rows]));
  const written = [...rows.keys()].filter((row) => rows.get(row));
  const first = Math.min(stretches[0].top, ...written);
  const last = Math.max(stretches.at(-1).bottom - 1, ...written);
  return Array.from({ length: last - first + 1 }, (_, index) => [
    first + index,
    rows.get(first + index) ?? "",
  ]);
}

const characters = (lines) => lines.reduce((sum, [, text]) => sum + text.length, 0);

export class LogWindow {
  lines = [];
  // The row of the offset that it last jumped to.
  target = null;
  size = 0;
  loaded = false;
  busy = false;
  jumping = false;
  error = null;
  // Identifies the log's source, a pod or the store. Null if there is no log.
  copy = null;
  #stretches = [];
  #turn = 0;

  /** `read(query)` fetches some lines. `onchange(jumped)` is told whether the window moved to another place. */
  constructor(read, onchange) {
    Object.assign(this, { read, onchange });
  }

  get start() {
    return this.#stretches[0]?.start ?? 0;
  }

  get end() {
    return this.#stretches.at(-1)?.end ?? 0;
  }

  get reachesEnd() {
    return this.end >= this.size;
  }

  /** Whether more lines can be fetched without dropping any that are in view. */
  get hasRoom() {
    return this.lines.length <= MOST_LINES / 2 && characters(this.lines) <= MOST_CHARACTERS / 2;
  }

  /** With no offset, it jumps to the end. */
  jump(offset) {
    return this.#fetch({ around: offset }, true, (got) => {
      this.target = got.target;
      this.#stretches = [stretch(got, 0)];
      if (got.above) this.#stretches.unshift(stretch(got.above, -got.above.moved));
      this.#trim("shift");
    });
  }

  earlier() {
    return this.#fetch({ before: this.start }, false, (got) => {
      this.#stretches.unshift(stretch(got, this.#stretches[0].top - got.moved));
      this.#trim("pop");
    });
  }

  later() {
    const last = this.#stretches.at(-1);
    return this.#fetch({ after: last.next }, false, (got) => {
      const added = stretch(got, last.bottom);
      if (last.bottom - last.top < FEW_LINES && characters([...last.rows]) < MOST_CHARACTERS / 8) {
        const { start, top, rows } = this.#stretches.pop();
        Object.assign(added, { start, top, rows: new Map([...rows, ...added.rows]) });
      }
      this.#stretches.push(added);
      this.#trim("shift");
    });
  }

  /** Updates only the log's size. */
  measure() {
    return this.#fetch({ after: Number.MAX_SAFE_INTEGER }, false, () => {});
  }

  #trim(drop) {
    this.lines = overlaid(this.#stretches);
    const isOver = () => this.lines.length > MOST_LINES || characters(this.lines) > MOST_CHARACTERS;
    while (this.#stretches.length > 2 && isOver()) {
      this.#stretches[drop]();
      this.lines = overlaid(this.#stretches);
    }
  }

  async #fetch(query, jumped, apply) {
    const turn = ++this.#turn;
    [this.busy, this.jumping] = [true, jumped];
    const got = await this.read(query).catch((error) => error);
    if (turn !== this.#turn) return;
    this.busy = this.jumping = false;
    if (got instanceof Error) {
      this.error = got instanceof Outage ? this.error : got.message;
    } else if (!jumped && got.copy !== this.copy) {
      // The store's log has replaced the pod's, and its offsets may differ.
      return this.jump(this.reachesEnd ? undefined : this.start);
    } else {
      Object.assign(this, { size: got.size, copy: got.copy, loaded: true, error: null });
      apply(got);
    }
    this.onchange(jumped);
  }
}
