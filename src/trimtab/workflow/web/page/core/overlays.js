// What appears over the page: one dialog, and a brief message.

import { h, redraw } from "./dom.js";

const MESSAGE_MILLISECONDS = 5000;
let dialog = null;
let message = null;
let timer;

/** Resolves to whether the button labelled `confirm` was pressed. */
export function ask({ title, body, confirm, dismiss = "Close", danger = false }) {
  return new Promise((resolve) => {
    dialog = { title, body, confirm, dismiss, danger, resolve };
    redraw();
  });
}

/** A failure stays until it is dismissed. */
export function tell(text, { failure = false } = {}) {
  clearTimeout(timer);
  message = text && { text, failure };
  if (message && !failure) timer = setTimeout(() => tell(null), MESSAGE_MILLISECONDS);
  redraw();
}

function drawDialog({ title, body, confirm, dismiss, danger, resolve }) {
  const closeWith = (answer) => (event) => event.target.closest("dialog").close(answer);
  const onclose = (event) => {
    dialog = null;
    resolve(event.target.returnValue === "yes");
    redraw();
  };
  const drawn = (element) => {
    if (!element.dataset.opened) element.showModal();
    element.dataset.opened = true;
  };
  return h(
    "dialog",
    { "aria-label": title, onclose, drawn },
    h("h2", title),
    body,
    h(
      "div.buttons",
      h("button", { onclick: closeWith("no") }, dismiss),
      confirm && h(danger ? "button.danger" : "button.primary", { onclick: closeWith("yes") }, confirm),
    ),
  );
}

export function overlays() {
  return [
    dialog && drawDialog(dialog),
    h(
      "div.messages",
      { role: "status" },
      message &&
        h(
          "p",
          { class: message.failure && "failure" },
          h("span", message.text),
          message.failure && h("button", { onclick: () => tell(null) }, "Dismiss"),
        ),
    ),
  ];
}
