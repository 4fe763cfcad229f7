// A search through a whole log, one stretch at a time.

const BATCH = 200;

export class Search {
  // Each match is an offset and the line around it.
  matches = [];
  position = 0;
  size = 0;
  going = false;
  error = null;
  #wanted = BATCH;
  #stopping = new AbortController();

  constructor(text, read, onchange) {
    Object.assign(this, { text, read, onchange });
    this.#run();
  }

  get complete() {
    return this.position >= this.size;
  }

  more() {
    this.#wanted = this.matches.length + BATCH;
    this.#run();
  }

  /** The text may have been half written when the end was last searched. */
  grewTo(size) {
    if (this.going || !this.complete || size <= this.size) return;
    [this.position, this.size] = [Math.max(0, this.position - 4 * this.text.length), size];
    if (this.matches.length < this.#wanted) this.#run();
  }

  stop() {
    this.#stopping.abort();
  }

  async #run() {
    if (this.going) return;
    this.going = true;
    try {
      do {
        const got = await this.read({ find: this.text, after: this.position }, this.#stopping.signal);
        const last = this.matches.at(-1)?.[0] ?? -1;
        this.matches.push(...got.matches.filter(([offset]) => offset > last));
        [this.position, this.size, this.error] = [got.next, got.size, null];
        this.onchange();
      } while (!this.complete && this.matches.length < this.#wanted);
    } catch (error) {
      this.error = error.message;
    }
    this.going = false;
    if (!this.#stopping.signal.aborted) this.onchange();
  }
}
