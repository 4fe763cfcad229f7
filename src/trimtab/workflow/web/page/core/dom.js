// Views describe elements, and `render` makes the document match, keeping focus, scroll and selection.
// A string only ever becomes a text node or an attribute's value, so nothing is parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

class Description {
  constructor(identity, tag, props, children) {
    Object.assign(this, { identity, tag, props, children });
  }
}

/**
 * `h("a.quiet", { href }, "text")`. Besides attributes, props may hold: `key`, which tells siblings apart;
 * `style`, an object; `on...` handlers; and `drawn`, called with the element after each drawing.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(`${selector} ${props.key}`, tag, props, rest);
}

export function render(parent, children) {
  const drawn = [];
  fill(parent, children, drawn);
  for (const call of drawn) call();
}

const identity = (child) => child?.identity ?? "text";

function fill(parent, children, drawn) {
  const spare = Map.groupBy(parent.childNodes, (node) => identity(described.get(node)));
  const wanted = children.flat(Infinity).filter((child) => child || child === 0);
  const nodes = wanted.map((child) => spare.get(identity(child))?.shift() ?? create(parent, child));
  // First, so that what stays need not move: a node that moves loses the focus.
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    update(node, wanted[index], drawn);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  });
}

function create(parent, child) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const inSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return inSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, child, drawn) {
  if (!(child instanceof Description)) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  const before = described.get(node);
  if (before === child) return;
  described.set(node, child);
  for (const name of Object.keys({ ...before?.props, ...child.props })) {
    set(node, name, child.props[name], before?.props[name]);
  }
  // A custom element draws its own content.
  if (!child.tag.includes("-")) fill(node, child.children, drawn);
  if (child.props.drawn) drawn.push(() => child.props.drawn(node));
}

function set(node, name, value, before) {
  if (name === "key" || name === "drawn") return;
  if (name === "style") {
    for (const key of Object.keys({ ...before, ...value })) node.style.setProperty(key, value?.[key] ?? null);
  } else if (name.startsWith("on") || name === "checked" || name === "selected") {
    node[name] = value ?? null;
  } else if (name === "value" && node.tagName === "INPUT") {
    if (value !== before && node.value !== String(value)) node.value = value;
  } else if (value !== before) {
    if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

let draw;
let due = false;

export function onRedraw(callback) {
  draw = callback;
  draw();
}

export function redraw() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    draw();
  });
}

addEventListener("resize", redraw);
