// Light or dark as the system says, until the user chooses the other.

const KEY = "trimtab-theme";
const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
const root = document.documentElement;

function stored(action) {
  try {
    return action(localStorage);
  } catch {
    // A browser may forbid storage. The choice then lasts until a reload.
    return null;
  }
}

export function toggleTheme() {
  const other = (root.dataset.theme || system()) === "dark" ? "light" : "dark";
  root.dataset.theme = other === system() ? "" : other;
  stored((storage) => storage.setItem(KEY, root.dataset.theme));
}

root.dataset.theme = stored((storage) => storage.getItem(KEY)) ?? "";
