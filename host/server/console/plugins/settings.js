// A plugin's settings, and where its routes are served.

import { h } from "../lib/dom.js";
import { formDialog } from "../ui/dialog.js";
import { codeArea, field, input, objectIn } from "../ui/form.js";
import { badge, button, card, code, empty, muted } from "../ui/parts.js";
import { callPlugin, routeList } from "./parts.js";

/**
 * @import { Plugin } from "../lib/types.js"
 * @import { Refresh } from "../ui/view.js"
 */

/** @param {Plugin} plugin */
const settingsOf = (plugin) => ({ ...plugin.manifest?.config, ...plugin.settings });

/**
 * @param {Plugin} plugin
 * @param {Refresh} refresh
 */
export function settingsCard(plugin, refresh) {
  const items = Object.entries(settingsOf(plugin)).map(([key, value]) =>
    h(
      "li",
      {},
      h(
        "div",
        {},
        code(key),
        " ",
        Object.hasOwn(plugin.settings, key) && badge("changed", "accent"),
      ),
      h("code", { class: "value" }, JSON.stringify(value)),
    ),
  );
  return card(
    "Settings",
    button("Edit", () => settingsDialog(plugin, refresh), {
      kind: "small",
      label: "Edit settings",
    }),
    items.length ? h("ul", { class: "items" }, items) : empty("It has no settings."),
  );
}

/**
 * @param {Plugin} plugin
 * @param {Refresh} refresh
 */
function settingsDialog(plugin, refresh) {
  const before = settingsOf(plugin);
  const text = codeArea(JSON.stringify(before, null, 2), { rows: 12 });
  formDialog(`Settings of ${plugin.name}`, {
    body: field(
      "Settings",
      text,
      "Delete a key to bring back its default. The plugin gets a trial run before a change holds.",
    ),
    verb: "Save",
    isWide: true,
    async submit() {
      const after = objectIn(text);
      // A default that was left alone must still follow the manifest.
      const changed = Object.keys({ ...before, ...after }).filter(
        (key) => JSON.stringify(before[key]) !== JSON.stringify(after[key]),
      );
      const settings = Object.fromEntries(changed.map((key) => [key, after[key] ?? null]));
      await callPlugin(plugin, "PATCH", [], { body: { settings } });
      await refresh("Saved the settings.");
    },
  });
}

/**
 * @param {Plugin} plugin
 * @param {Refresh} refresh
 */
export function routesCard(plugin, refresh) {
  const mounts = plugin.mounts.map(({ at, address, tenant }) => {
    const unmount = async () => {
      await callPlugin(plugin, "PATCH", [], { body: { unmount: [at] } });
      await refresh(`Unmounted ${at}.`);
    };
    const notes = [address && ` on ${address}`, tenant && `, for the tenant ${tenant}`];
    return h(
      "li",
      {},
      h("div", {}, "Mounted at ", code(at), muted(notes)),
      button("Unmount", unmount, { kind: "small", label: `Unmount ${at}` }),
    );
  });
  const place = plugin.manifest?.mount.required
    ? "It serves nowhere until it is mounted."
    : "Served at the root.";
  const unmounted = h("li", {}, muted(plugin.mount ? `Served below ${plugin.mount}.` : place));
  return card(
    "Routes",
    !plugin.tenant && button("Mount", () => mountDialog(plugin, refresh), { kind: "small" }),
    h("ul", { class: "items" }, mounts.length ? mounts : unmounted),
    routeList(plugin.manifest?.routes ?? []),
  );
}

/**
 * @param {Plugin} plugin
 * @param {Refresh} refresh
 */
function mountDialog(plugin, refresh) {
  const place = input({ required: true, placeholder: "/prefix or :PORT" });
  formDialog(`Mount ${plugin.name}`, {
    body: field(
      "Place",
      place,
      "Once it has mounts, it serves at those alone, and no longer at the root.",
    ),
    verb: "Mount",
    async submit() {
      const at = place.value.trim();
      await callPlugin(plugin, "PATCH", [], { body: { mount: [{ at }] } });
      await refresh(`Mounted at ${at}.`);
    },
  });
}
