// The browser's storage for this address and port. A browser may forbid it, and then nothing is kept.

function attempt(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

export const read = (name) => attempt((storage) => storage.getItem(name));

export const write = (name, value) => attempt((storage) => storage.setItem(name, value));
