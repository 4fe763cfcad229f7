// <log-view>: one attempt's log, which follows its end, scrolls without bounds, and can be searched.

import { withKey } from "../core/access.js";
import { apiPath, changed, go, url } from "../core/address.js";
import { outage, request } from "../core/data.js";
import { h, render } from "../core/dom.js";
import { count, plural, sentence, size } from "../core/format.js";
import { searchBox } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { pieces } from "./line.js";
import { Search } from "./search.js";
import { LogWindow } from "./window.js";

const POLL_MILLISECONDS = 700;
// More is fetched when the view comes this near to an end of the loaded lines.
const NEAR_PIXELS = 600;

class LogView extends HTMLElement {
  #options;
  #window = new LogWindow(
    (query) => this.#read("log", query),
    (jumped) => this.#draw(jumped),
  );
  #search = null;
  #following = true;
  #target = null;
  #timer;
  // Poll once more after the task has ended, for its last lines.
  #owed = false;
  #drawnLines = new WeakMap();

  /** `find` and `at` come from the address. */
  show(options) {
    const before = this.#options;
    this.#options = options;
    this.#owed ||= options.live;
    if (options.find !== before?.find) {
      this.#search?.stop();
      this.#search = options.find
        ? new Search(
            options.find,
            (...rest) => this.#read("search", ...rest),
            () => this.#draw(),
          )
        : null;
      this.#drawnLines = new WeakMap();
    }
    if (!before || (options.at != null && options.at !== before.at)) this.#jump(options.at);
    if (!before) this.#timer = setInterval(() => this.#poll(), POLL_MILLISECONDS);
    this.#draw();
  }

  disconnectedCallback() {
    clearInterval(this.#timer);
    this.#search?.stop();
  }

  #address(part, query) {
    const { run, task, log } = this.#options;
    return url(apiPath(run, part), { task, log, ...query });
  }

  #read(part, query, signal) {
    return request(this.#address(part, query), { signal });
  }

  #jump(offset) {
    [this.#following, this.#target] = [offset == null, offset];
    this.#window.jump(offset);
  }

  async #poll() {
    const held = this.#window;
    if (document.hidden || held.busy || (held.loaded && !this.#owed)) return;
    this.#owed = this.#options.live;
    if (!held.loaded) await held.jump(this.#target);
    else if (this.#following) await held.later();
    else await held.measure();
    // The task writes faster than anybody can read.
    if (this.#following && !held.reachesEnd && !held.busy) await held.jump();
    this.#search?.grewTo(held.size);
  }

  #scrolled({ target: pane }) {
    const held = this.#window;
    const following = below(pane) < 4 && held.reachesEnd;
    if (following !== this.#following && pane.scrollTop !== pane.placedAt && !held.jumping) {
      this.#following = following;
      this.#draw();
    }
    if (held.busy) return;
    if (pane.scrollTop < NEAR_PIXELS && held.start > 0 && !this.#following) held.earlier();
    else if (below(pane) < NEAR_PIXELS && !held.reachesEnd) held.later();
  }

  #step(by) {
    const offsets = this.#search?.matches.map(([offset]) => offset) ?? [];
    const index = offsets.indexOf(this.#options.at);
    const at = offsets.at(index < 0 ? Math.min(by, 0) : (index + by) % offsets.length);
    if (at != null) this.#navigate({ at });
  }

  #navigate(changes) {
    go(changed({ task: this.#options.task, ...changes }), { replace: true });
  }

  #toolbar() {
    const [held, search] = [this.#window, this.#search];
    const tool = (name, label, onclick) =>
      h("button.quiet", { "aria-label": label, title: label, onclick }, icon(name));
    const slider = {
      type: "range",
      "aria-label": "Position in the log",
      min: 0,
      max: 1000,
      value: this.#position(),
    };
    return h(
      "div.toolbar",
      searchBox({
        label: "Search the log",
        placeholder: "Search the log",
        value: this.#options.find,
        onsearch: (find) => this.#navigate({ find, at: null }),
        onenter: (event) => this.#step(event.shiftKey ? -1 : 1),
      }),
      h("span.found", { role: "status" }, search && progress(search)),
      (held.start > 0 || !held.reachesEnd) &&
        h("input", {
          ...slider,
          onchange: ({ target }) => this.#jump(Math.round((held.size * target.value) / 1000)),
        }),
      this.#options.live && this.#following && h("span.live", "live"),
      h("span.size", held.size > 0 && size(held.size)),
      tool("top", "Go to the start", () => this.#jump(0)),
      tool("bottom", "Go to the end, and follow it", () => this.#jump()),
      held.size > 0 &&
        h(
          "a.button.quiet",
          {
            href: withKey(this.#address("whole-log")),
            download: "",
            "aria-label": "Download the log",
            title: "Download",
          },
          icon("download"),
        ),
    );
  }

  #position() {
    const { start, end, size: whole } = this.#window;
    return Math.round((1000 * start) / (whole - (end - start) || 1));
  }

  #matches({ matches, text, complete, going }) {
    const entry = ([at, line]) => {
      const href = changed({ task: this.#options.task, at });
      return h("a", { key: at, href, "aria-current": at === this.#options.at && "true" }, pieces(line, text));
    };
    const drawn = (list) => {
      const current = list.querySelector("[aria-current]");
      if (current && current !== list.shown) list.scrollTop = current.offsetTop - list.clientHeight / 2;
      list.shown = current;
    };
    return h(
      "nav.matches",
      { "aria-label": "Matches", drawn },
      matches.map(entry),
      !complete && !going && h("button", { onclick: () => this.#search.more() }, "Find more"),
    );
  }

  #line(line, isTarget) {
    const described = () =>
      h(
        "div",
        { key: line[0], "data-offset": line[0], "aria-current": isTarget && "true" },
        pieces(line[1], this.#options.find),
      );
    if (isTarget) return described();
    if (!this.#drawnLines.has(line)) this.#drawnLines.set(line, described());
    return this.#drawnLines.get(line);
  }

  #draw(jumped = false) {
    const [held, { at, live }] = [this.#window, this.#options];
    const holding = (offset) =>
      offset != null && offset <= held.end && held.lines.findLast(([start]) => start <= offset);
    const before = this.querySelector(".text");
    const anchor = before && [...before.children].find((line) => line.offsetTop >= before.scrollTop);
    const anchorAt = anchor && anchor.offsetTop - before.scrollTop;
    const onkeydown = (event) => {
      if (event.key !== "Home" && event.key !== "End") return;
      event.preventDefault();
      this.#jump(event.key === "Home" ? 0 : undefined);
    };
    const marked = holding(at);
    render(this, [
      this.#toolbar(),
      this.#search?.matches.length > 0 && this.#matches(this.#search),
      held.error && h("p.problem", sentence(held.error)),
      h(
        "div.text",
        {
          tabindex: 0,
          role: "region",
          "aria-label": "Log",
          onscroll: (event) => this.#scrolled(event),
          onkeydown,
        },
        held.lines.map((line) => this.#line(line, line === marked)),
        held.loaded &&
          !held.size &&
          h(
            "p.empty",
            live ? "It has printed nothing yet." : held.copy ? "It printed nothing." : "There is no log.",
          ),
      ),
    ]);
    const pane = this.querySelector(".text");
    const target =
      jumped && holding(this.#target) && pane.querySelector(`[data-offset="${holding(this.#target)[0]}"]`);
    if (target) place(pane, target.offsetTop - pane.clientHeight / 3);
    else if (this.#following && held.reachesEnd) place(pane, pane.scrollHeight);
    else if (anchor?.isConnected) place(pane, anchor.offsetTop - anchorAt);
    this.#fill(pane);
  }

  /** Loads until the view can scroll, since only scrolling loads more. One line can fill a whole fetch. */
  #fill(pane) {
    const held = this.#window;
    if (!held.loaded || held.busy || held.error || outage() || !this.isConnected || !held.hasRoom) return;
    if (!held.reachesEnd && !this.#following && below(pane) < NEAR_PIXELS) held.later();
    else if (held.start > 0 && pane.scrollHeight < pane.clientHeight + NEAR_PIXELS) held.earlier();
  }
}

const below = (pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight;

/** Remembers the position, to tell the user's scrolling from the page's. */
function place(pane, top) {
  if (Math.abs(pane.scrollTop - top) < 1) return;
  pane.scrollTop = top;
  pane.placedAt = pane.scrollTop;
}

function progress({ matches, going, complete, position, size: whole, error }) {
  if (error) return sentence(error);
  if (going) return `${count(matches.length)} so far, at ${Math.floor((100 * position) / (whole || 1))}%`;
  return complete ? plural(matches.length, "line") : `the first ${plural(matches.length, "line")}`;
}

customElements.define("log-view", LogView);

export function logView(options) {
  return h("log-view", { key: `${options.task} ${options.log}`, drawn: (element) => element.show(options) });
}
