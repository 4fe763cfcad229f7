// A run's tags, and the control that adds and removes them.

import { apiPath, url } from "../core/address.js";
import { refresh, request } from "../core/data.js";
import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { ask, tell } from "../core/overlays.js";

export const tagList = (tags) => tags.map((tag) => h("span.tag", { key: tag }, tag));

const post = (run, action, query) => request(url(apiPath(run, action), query), { method: "POST" });

async function attempt(change) {
  try {
    await change();
  } catch (error) {
    tell(sentence(error.message), { failure: true });
  }
  refresh();
}

async function add(run, input) {
  const tag = input.value.trim();
  const { holder } = await post(run, "tag", { tag });
  if (holder) {
    const body = h("p", `It names ${holder} now. Without a tag, "trimtab gc" may remove that run.`);
    if (!(await ask({ title: `Move ${tag} to this run?`, body, confirm: "Move it", dismiss: "Leave it" })))
      return;
    await post(run, "tag", { tag, move: "yes" });
  }
  input.value = "";
}

export function tagEditor({ name: run, tags }) {
  const remove = (tag) =>
    h(
      "button",
      { "aria-label": `Remove the tag ${tag}`, onclick: () => attempt(() => post(run, "untag", { tag })) },
      "×",
    );
  const onkeydown = ({ key, target }) => {
    if (key === "Enter" && target.value.trim()) attempt(() => add(run, target));
  };
  return h(
    "span.tags",
    tags.map((tag) => h("span.tag", { key: tag }, tag, remove(tag))),
    h("input", {
      type: "text",
      "aria-label": "Add a tag",
      placeholder: "+ tag",
      spellcheck: "false",
      onkeydown,
    }),
  );
}
