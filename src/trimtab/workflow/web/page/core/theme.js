// Light or dark as the system says, until the user chooses the other.

import { read, write } from "./storage.js";

const KEY = "trimtab-theme";
const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
const root = document.documentElement;

export function toggleTheme() {
  const other = (root.dataset.theme || system()) === "dark" ? "light" : "dark";
  root.dataset.theme = other === system() ? "" : other;
  write(KEY, root.dataset.theme);
}

root.dataset.theme = read(KEY) ?? "";
