// One line of a log as text, with its terminal colours kept and the sought text marked.

import { h } from "../core/dom.js";

// Colours and cursor moves, titles and links, and stray control characters.
const CONTROL = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)?|[\x00-\x08\x0b-\x1f\x7f]/g;
const COLOURS = ["grey", "red", "green", "yellow", "blue", "magenta", "cyan", null];
// A line with more changes of colour or more matches is not worth an element for each.
const MOST_PIECES = 40;

function restyle(style, parameters) {
  const codes = parameters.split(";").map(Number);
  for (let index = 0; index < codes.length; index++) {
    const code = codes[index];
    if (code === 0) style = {};
    else if (code === 1 || code === 22) style = { ...style, bold: code === 1 };
    else if (code === 39) style = { ...style, colour: null };
    else if (code === 38 || code === 48) index += codes[index + 1] === 5 ? 2 : 4;
    else if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97))
      style = { ...style, colour: COLOURS[code % 10] };
  }
  return style;
}

function marked(text, find) {
  if (!find) return text;
  const parts = text.split(new RegExp(`(${find.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i"));
  const first = parts.slice(0, MOST_PIECES).map((part, index) => (index % 2 ? h("mark", part) : part));
  return [first, parts.slice(MOST_PIECES).join("")];
}

export function pieces(line, find) {
  const found = [];
  let [style, position] = [{}, 0];
  const add = (text) => {
    const classes = [style.colour, style.bold && "bold"].filter(Boolean).join(" ");
    if (text) found.push(classes ? h("span", { class: classes }, marked(text, find)) : marked(text, find));
  };
  for (const control of line.matchAll(CONTROL)) {
    if (found.length >= MOST_PIECES) break;
    add(line.slice(position, control.index));
    position = control.index + control[0].length;
    if (control[2] === "m") style = restyle(style, control[1]);
  }
  add(line.slice(position).replace(CONTROL, ""));
  return found;
}
