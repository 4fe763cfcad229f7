// An instance's outputs: a list to download from, and a preview of one.

import { withKey } from "../core/access.js";
import { apiPath, changed, here, url } from "../core/address.js";
import { load } from "../core/data.js";
import { h } from "../core/dom.js";
import { isNumber, size } from "../core/format.js";
import { absent, pager } from "./controls.js";
import { icon } from "./icons.js";

function grid([header, ...rows]) {
  const numeric = header.map(
    (_, index) => rows.every((row) => !row[index] || isNumber(row[index])) && "numeric",
  );
  const cells = (tag, row) =>
    h(
      "tr",
      row.map((cell, index) => h(tag, { class: numeric[index], title: cell }, cell)),
    );
  return h(
    "table.rows.data",
    h("thead", cells("th", header)),
    h(
      "tbody",
      rows.map((row) => cells("td", row)),
    ),
  );
}

function preview(file, address) {
  if (file.kind === "folder") return h("p.empty", "A folder. It downloads as a tar archive.");
  if (file.kind === "link") return h("p.empty", `A link to ${file.content}`);
  if (file.image)
    return h("img", {
      key: file.content,
      src: withKey(address("output", file)),
      alt: `Preview of ${file.path}`,
    });
  const slot = load(`preview ${file.path}`, address("preview", file));
  if (!slot.value) return absent(slot);
  const { rows, text, cut } = slot.value;
  if (!rows && !text)
    return h("p.empty", file.size ? "This kind of file has no preview." : "This file is empty.");
  return [
    rows ? grid(rows) : h("pre", text),
    cut && h("p.footnote", "This is only its start. Download it for the rest."),
  ];
}

export function outputs(run, task) {
  if (!task.outputs)
    return h("p.empty", task.live ? "Outputs appear when it has succeeded." : "It has no outputs.");
  const { file: asked, files: page } = here().query;
  const slot = load(
    `outputs ${task.name}`,
    url(apiPath(run.name, "outputs"), { task: task.name, files: page, of: task.started }),
  );
  if (!slot.value) return absent(slot);
  const { files } = slot.value;
  // With the digest in it, the address changes when a resume writes the file anew.
  const address = (part, file) =>
    url(apiPath(run.name, part), { task: task.name, file: file.path, of: file.content.slice(0, 12) });
  const wishes = [
    (f) => f.path === asked,
    (f) => f.image,
    (f) => /\.[ct]sv$/i.test(f.path),
    (f) => f.kind === "file",
    () => true,
  ];
  const chosen = wishes.map((wish) => files.find(wish)).find(Boolean);
  const entry = (file) =>
    h(
      "li",
      { key: file.path, "aria-current": file === chosen && "true" },
      h(
        "a.path",
        { href: changed({ task: task.name, file: file.path }), title: file.path },
        icon(file.kind),
        h("span", h("bdi", file.path)),
      ),
      file.kind !== "link" && [
        h("span.muted", size(file.size)),
        h(
          "a.button.quiet",
          {
            href: withKey(address("output", file)),
            download: "",
            "aria-label": `Download ${file.path}`,
            title: "Download",
          },
          icon("download"),
        ),
      ],
    );
  return h(
    "div.outputs",
    h("div.files", h("ul", files.map(entry)), pager(slot.value, "files", { task: task.name })),
    h(
      "div.preview",
      { key: chosen.path, tabindex: 0, role: "region", "aria-label": "Preview" },
      preview(chosen, address),
    ),
  );
}
