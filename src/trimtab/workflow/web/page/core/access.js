// Keeps the first half of the token where only this port's pages can read it. The cookie has the second.

import { read, write } from "./storage.js";

const NAME = "trimtab-key";
let own = "";

export function keepToken(token) {
  own = token.slice(0, token.length / 2);
  write(NAME, own);
}

/** An address under /api/ that the server will answer. Another tab may have stored a newer key. */
export const withKey = (address) => `${address}${address.includes("?") ? "&" : "?"}key=${read(NAME) ?? own}`;
