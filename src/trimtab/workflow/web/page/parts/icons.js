// Small line drawings on a 16 by 16 grid. Each state has a shape of its own, so none is told by colour alone.

import { h } from "../core/dom.js";

const RING = "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13z";
const PATHS = {
  succeeded: `${RING}M5.2 8.2l2 2 3.6-4`,
  failed: `${RING}M5.8 5.8l4.4 4.4m0-4.4-4.4 4.4`,
  cancelled: `${RING}M3.5 12.5l9-9`,
  disrupted: `${RING}M8 4.8v3.7M8 11v.1`,
  waiting: `${RING}M6.4 5.7v4.6M9.6 5.7v4.6`,
  skipped: `${RING}M5 8h6M8.8 5.6 11 8l-2.2 2.4`,
  pending: RING,
  running: "M8 1.5A6.5 6.5 0 1 1 1.5 8",
  cached: "M9 1.5 3 9h4.5L7 14.5 13 7H8.5z",
  folder: "M1.5 3h4.5l1.5 2h7v8h-13z",
  file: "M3.5 1.5h6l3 3v10h-9zM9.5 1.5v3h3",
  link: "M3 13V9a3 3 0 0 1 3-3h7M10 3l3 3-3 3",
  cluster: "M8 1.5l5.6 3.2v6.6L8 14.5l-5.6-3.2V4.7zM8 8v6.5M8 8l5.6-3.3M8 8 2.4 4.7",
  keyboard: "M1.5 3.5h13v9h-13zM4.5 6.5h.1M8 6.5h.1M11.4 6.5h.1M5 9.8h6",
  theme: "M13.8 9.6A6.2 6.2 0 1 1 6.4 2.2a5.3 5.3 0 0 0 7.4 7.4z",
  download: "M8 2v8.5M4.5 7 8 10.5 11.5 7M2.5 13.5h11",
  top: "M4 7.5l4-4 4 4M4 12.5l4-4 4 4",
  bottom: "M4 3.5l4 4 4-4M4 8.5l4 4 4-4",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
};

export function icon(name, label) {
  const described = label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" };
  return h(
    "svg.icon",
    { viewBox: "0 0 16 16", "data-icon": name, ...described },
    h("path", { d: PATHS[name] }),
  );
}
