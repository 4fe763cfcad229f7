// The part of a log that the page has loaded. It moves as the user scrolls, so a log of any size costs the same.

import { Outage } from "../core/data.js";

const MOST_LINES = 1200;
const MOST_CHARACTERS = 400_000;

export class LogWindow {
  // Each line is its offset and its text.
  lines = [];
  start = 0;
  end = 0;
  size = 0;
  loaded = false;
  busy = false;
  jumping = false;
  error = null;
  #next = 0;
  // Identifies the log's source, a pod or the store. Null if there is no log.
  copy = null;
  #turn = 0;

  /** `read(query)` fetches some lines. `onchange(jumped)` is told whether the window moved to another place. */
  constructor(read, onchange) {
    Object.assign(this, { read, onchange });
  }

  get reachesEnd() {
    return this.end >= this.size;
  }

  /** Whether more lines can be fetched without dropping any. */
  get hasRoom() {
    return this.#fitting([...this.lines, ...this.lines]) === 2 * this.lines.length;
  }

  /** With no offset, it jumps to the end. */
  jump(offset) {
    return this.#fetch({ around: offset }, true, (got) => this.#take(got, got.lines));
  }

  earlier() {
    return this.#fetch({ before: this.start }, false, (got) => {
      [this.lines, this.start] = [[...got.lines, ...this.lines], got.start];
      const [dropped] = this.lines.splice(this.#fitting(this.lines));
      if (dropped) this.end = this.#next = dropped[0];
    });
  }

  later() {
    return this.#fetch({ after: this.#next }, false, (got) => {
      const lines = [...this.lines.filter(([offset]) => offset < got.start), ...got.lines];
      this.#take(got, lines.slice(-this.#fitting(lines.toReversed())));
    });
  }

  /** Updates only the log's size. */
  measure() {
    return this.#fetch({ after: Number.MAX_SAFE_INTEGER }, false, () => {});
  }

  #take(got, lines) {
    Object.assign(this, { lines, start: lines[0]?.[0] ?? got.start, end: got.end });
    this.#next = got.next;
  }

  /** How many lines may stay, counting from the end that is kept. */
  #fitting(lines) {
    let characters = 0;
    const over = lines.findIndex(([, text]) => (characters += text.length) > MOST_CHARACTERS);
    return Math.min(MOST_LINES, over < 0 ? lines.length : over);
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
      Object.assign(this, { size: got.size, loaded: true, error: null });
      this.copy = got.copy;
      apply(got);
    }
    this.onchange(jumped);
  }
}
