// A search through a whole log, one stretch at a time, and only as far as the user has asked to see.

const BATCH = 200;

export class Search {
  // Each match is an offset and the line around it.
  matches = [];
  position = 0;
  size = 0;
  going = false;
  error = null;
  #wanted = BATCH;
  // From this offset on, a task that still runs may draw over the matches, or complete one.
  #settled = 0;
  // Those who wait for a match: each is a test of whether it has been found, and what to call then.
  #waiting = [];
  #stopping = new AbortController();

  constructor(text, read, onchange) {
    Object.assign(this, { text, read, onchange });
    this.#run(0);
  }

  get complete() {
    return this.position >= this.size;
  }

  more() {
    this.#wanted = this.matches.length + BATCH;
    this.#run(this.position);
  }

  /** The offset of the match after `offset`, or before it if `by` is negative. It searches on if need be. */
  async beside(offset, by) {
    const from = offset ?? -1;
    const next = () => this.matches.find(([at]) => at > from);
    const isKnown = () => (by > 0 ? next() : this.position > from && this.matches.length > 0);
    if (!isKnown() && (this.going || !this.complete || this.error)) {
      await new Promise((resolve) => {
        this.#waiting.push([isKnown, resolve]);
        this.more();
      });
    }
    if (this.#stopping.signal.aborted) return null;
    const found = by > 0 ? next() : this.matches.findLast(([at]) => at < from);
    // It wraps round only if the last match is known.
    return (found ?? (this.complete ? this.matches.at(by > 0 ? 0 : -1) : null))?.[0];
  }

  grewTo(size) {
    if (!this.going && this.complete && size > this.size) this.#run(this.#settled);
  }

  stop() {
    this.#stopping.abort();
  }

  async #run(after) {
    if (this.going) return;
    this.going = true;
    try {
      do {
        const got = await this.read({ find: this.text, after }, this.#stopping.signal);
        this.matches = [...this.matches.filter(([offset]) => offset < after), ...got.matches];
        [after, this.position, this.size, this.error] = [got.next, got.next, got.size, null];
        this.#settled = got.settled ?? 0;
        this.#wake(([isKnown]) => isKnown());
        this.onchange();
      } while (!this.complete && (this.matches.length < this.#wanted || this.#waiting.length > 0));
    } catch (error) {
      this.error = error.message;
    }
    this.going = false;
    this.#wake(() => true);
    if (!this.#stopping.signal.aborted) this.onchange();
  }

  #wake(isDue) {
    const due = this.#waiting.filter(isDue);
    this.#waiting = this.#waiting.filter((one) => !due.includes(one));
    for (const [, resolve] of due) resolve();
  }
}
