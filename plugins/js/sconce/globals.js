// Mends what would otherwise stop a plugin with no word of why. It runs before plugin.js does.

import { state } from "./host.js";

// The engine has no entropy while the plugin is built, and packages ask for some as they load.
// Its own generator is left untouched until then, so each instance seeds it anew.
const random = Math.random;
let fixed = 1;
Math.random = () =>
  state.imports ? random() : (fixed = (fixed * 48271) % 0x7fffffff) / 0x7fffffff;

globalThis.fetch = () => {
  throw new Error("a plugin has no `fetch`; use `outbound.send`, with the capability `http`");
};
