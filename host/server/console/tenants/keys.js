// A tenant's API keys.

import { admin } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { session } from "../lib/session.js";
import { confirmDialog, formDialog } from "../ui/dialog.js";
import { field, input } from "../ui/form.js";
import { copy } from "../ui/notices.js";
import { badge, button, callout, card, code, empty, muted, table } from "../ui/parts.js";

/**
 * @import { Refresh } from "../ui/view.js"
 * @typedef {object} Key
 * @property {string} id
 * @property {string} tenant
 * @property {string} label
 * @property {string} ends_with
 * @property {string} created_at
 * @property {?string} revoked_at
 */

/**
 * @param {string} tenant
 * @param {Key[]} keys
 * @param {Refresh} refresh
 */
export function keysCard(tenant, keys, refresh) {
  const revoke = (/** @type {Key} */ key) =>
    !key.revoked_at &&
    button("Revoke", () => revokeDialog(key, refresh), {
      kind: "small",
      label: `Revoke …${key.ends_with}`,
    });
  return card(
    "Keys",
    button("Make a key", () => makeDialog(tenant, refresh), { kind: "small", icon: "plus" }),
    keys.length
      ? table(keys, [
          ["Label", (key) => (key.label ? h("b", {}, key.label) : muted("No label"))],
          ["Key", (key) => code(`sk-sconce-…${key.ends_with}`)],
          ["Made", (key) => moment(key.created_at)],
          ["State", (key) => (key.revoked_at ? badge("revoked") : badge("active", "good"))],
          ["Actions", revoke, "actions"],
        ])
      : empty("This tenant has no keys yet."),
  );
}

/**
 * @param {string} tenant
 * @param {Refresh} refresh
 */
async function makeDialog(tenant, refresh) {
  const isFirst = (await admin("GET", ["keys"])).keys.length === 0;
  const label = input({ placeholder: "What it is for" });
  const closes = [
    "After a server’s first key, every request needs one, unless it runs with ",
    code("--auth optional"),
    ".",
  ];
  formDialog(`Make a key for ${tenant}`, {
    body: [field("Label", label), isFirst && callout("warn", closes)],
    verb: "Make the key",
    async submit() {
      const { key } = await admin("POST", ["keys"], {
        body: { tenant, label: label.value.trim() },
      });
      showOnce(key);
      await refresh();
    },
  });
}

/** @param {string} key */
function showOnce(key) {
  const secret = input({
    class: "mono",
    readonly: true,
    value: key,
    onfocus: () => secret.select(),
  });
  const tryIt = () => {
    session.set("key", key);
    location.hash = "#/playground";
  };
  formDialog("Copy the key now", {
    body: [
      field("API key", secret, "The server keeps only its hash, so it cannot be shown again."),
      h("div", { class: "row" }, button("Use it in the playground", tryIt)),
    ],
    cancel: "Close",
    verb: "Copy and close",
    submit: () => copy(key),
    isWide: true,
  });
}

/**
 * @param {Key} key
 * @param {Refresh} refresh
 */
function revokeDialog(key, refresh) {
  const consequence = "It stops working at once, and the requests that are using it end.";
  confirmDialog(`Revoke the key …${key.ends_with}?`, consequence, "Revoke", async () => {
    await admin("DELETE", ["keys", key.id]);
    await refresh("Revoked the key.");
  });
}
