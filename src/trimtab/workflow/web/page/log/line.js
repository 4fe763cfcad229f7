// One line of a log as text, with its terminal colours kept and the sought text marked.

import { h } from "../core/dom.js";

// The server has drawn the line, and left no other escape sequence in it.
const STYLE = /\x1b\[([0-?]*)[ -/]*m/;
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
    else if (code === 38 && codes[index + 1] === 5 && codes[index + 2] < 16)
      style = { ...style, colour: COLOURS[codes[(index += 2)] % 8] };
    else if (code === 38 || code === 48) index += codes[index + 1] === 5 ? 2 : 4;
    else if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97))
      style = { ...style, colour: COLOURS[code % 10] };
  }
  return style;
}

/** The line's text in runs of one style, each with its classes. */
function runs(line) {
  const found = [];
  let style = {};
  line.split(STYLE).forEach((part, index) => {
    if (index % 2) style = restyle(style, part);
    else if (found.length > MOST_PIECES) found.at(-1).text += part;
    else if (part) {
      const classes = found.length < MOST_PIECES ? [style.colour, style.bold && "bold"] : [];
      found.push({ text: part, classes: classes.filter(Boolean).join(" ") });
    }
  });
  return found;
}

/** The start and the end of each match. */
function matchesIn(text, find) {
  if (!find) return [];
  const pattern = new RegExp(find.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  return [...text.matchAll(pattern)]
    .slice(0, MOST_PIECES)
    .map(({ index, 0: hit }) => [index, index + hit.length]);
}

/** A match may span several colours, so it is found in the whole text and then marked run by run. */
export function pieces(line, find) {
  const styled = runs(line);
  const whole = styled.map(({ text }) => text).join("");
  const matches = matchesIn(whole, find);
  let end = 0;
  return styled.map(({ text, classes }) => {
    const parts = [];
    let position = end;
    end += text.length;
    for (const [from, to] of matches.filter(([from, to]) => from < end && to > position)) {
      const [first, last] = [Math.max(from, position), Math.min(to, end)];
      parts.push(whole.slice(position, first), h("mark", whole.slice(first, last)));
      position = last;
    }
    parts.push(whole.slice(position, end));
    return classes ? h("span", { class: classes }, parts) : parts;
  });
}
