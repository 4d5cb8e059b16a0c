// One tenant: its keys, settings and usage.

import { admin } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { confirmDialog } from "../ui/dialog.js";
import { notify } from "../ui/notices.js";
import { backLink, button, pageHead } from "../ui/parts.js";
import { view } from "../ui/view.js";
import { keysCard } from "./keys.js";
import { settingsCard } from "./settings.js";

/** @import { Page } from "../lib/types.js" */

/** @type {Page} */
export function tenantPage({ name, signal }) {
  const load = () =>
    Promise.all([
      admin("GET", ["tenants", name]),
      admin("GET", ["keys"], { query: { tenant: name } }),
    ]);
  const { element } = view(signal, load, ([tenant, { keys }], refresh) => [
    keysCard(name, keys, refresh),
    settingsCard(tenant, refresh),
  ]);
  const isDefault = name === "default";
  const head = pageHead(
    name,
    isDefault && "It serves the requests that have no key, where those are allowed.",
    h("a", { class: "button", href: `#/usage?tenant=${name}` }, "Usage"),
    h("a", { class: "button", href: `#/plugins?tenant=${name}` }, "Own plugins"),
    !isDefault && button("Remove", () => removeDialog(name), { kind: "danger" }),
  );
  return h("div", { class: "page" }, backLink("Tenants", "#/tenants"), head, element);
}

/** @param {string} name */
function removeDialog(name) {
  const consequence =
    "Its requests end, and its keys, plugins and stored data are deleted. Its usage stays.";
  confirmDialog(`Remove ${name}?`, consequence, "Remove", async () => {
    await admin("DELETE", ["tenants", name]);
    location.hash = "#/tenants";
    notify(`Removed ${name}.`);
  });
}
