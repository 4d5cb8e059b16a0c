// One plugin, and all that can be done to it.

import { filePicker, h, onDrop, show } from "../lib/dom.js";
import { confirmDialog } from "../ui/dialog.js";
import { notify, notifyError } from "../ui/notices.js";
import { backLink, badge, button, callout, pageHead } from "../ui/parts.js";
import { view } from "../ui/view.js";
import { PLUGIN_FILES, review } from "./add.js";
import { grantsCard } from "./grants.js";
import { logsCard } from "./logs.js";
import { callPlugin, listLink, stateBadges } from "./parts.js";
import { routesCard, settingsCard } from "./settings.js";
import { canaryCard, versionsCard } from "./versions.js";

/**
 * @import { Page, Plugin } from "../lib/types.js"
 * @import { Refresh } from "../ui/view.js"
 */

/** @type {Page} */
export function pluginPage({ name, query, signal }) {
  const named = { name, tenant: query.get("tenant") };
  const about = h("span");
  const actions = h("div", { class: "row" });
  const { element, refresh } = view(signal, () => callPlugin(named, "GET"), render);
  const take = (/** @type {File[]} */ files) =>
    review(files, named.tenant, refresh).catch(notifyError);
  const picker = filePicker(PLUGIN_FILES, take);

  /**
   * @param {Plugin} plugin
   * @param {Refresh} refresh
   */
  function render(plugin, refresh) {
    const { kind, tenant, manifest, canary, problem } = plugin;
    const badges = [...stateBadges(plugin), kind && badge(kind), tenant && badge(`of ${tenant}`)];
    show(about, h("span", { class: "row" }, badges, manifest?.description));
    show(
      actions,
      button("Upgrade", () => picker.click(), { icon: "upload" }),
      stateButtons(plugin, refresh),
    );
    return [
      problem && callout("bad", problem),
      canary && canaryCard(plugin, canary, refresh),
      plugin.versions.length > 0 && versionsCard(plugin, refresh),
      h("div", { class: "columns" }, settingsCard(plugin, refresh), grantsCard(plugin, refresh)),
      kind === "api" && routesCard(plugin, refresh),
    ];
  }

  const head = pageHead(name, about, actions, picker);
  const page = h(
    "div",
    { class: "page" },
    backLink("Plugins", listLink(named.tenant)),
    head,
    element,
    logsCard(named, signal),
  );
  onDrop(page, take);
  return page;
}

/**
 * @param {Plugin} plugin
 * @param {Refresh} refresh
 */
function stateButtons(plugin, refresh) {
  const { name, state, source } = plugin;
  const enable = async (/** @type {boolean} */ enabled) => {
    await callPlugin(plugin, "PATCH", [], { body: { enabled } });
    await refresh(`${enabled ? "Enabled" : "Disabled"} ${name}.`);
  };
  const disable = () =>
    confirmDialog(
      `Disable ${name}?`,
      "New requests will no longer reach it, until you enable it again.",
      "Disable",
      () => enable(false),
    );
  return [
    state === "failed" && button("Try again", () => enable(true)),
    state === "disabled" && button("Enable", () => enable(true), { kind: "primary" }),
    state !== "disabled" && state !== "absent" && button("Disable", disable),
    source !== "folder" &&
      button(source === "built-in" ? "Reset" : "Remove", () => removeDialog(plugin, refresh), {
        kind: "danger",
      }),
  ];
}

/**
 * @param {Plugin} plugin
 * @param {Refresh} refresh
 */
function removeDialog(plugin, refresh) {
  const verb = plugin.source === "built-in" ? "Reset" : "Remove";
  const stays = plugin.versions.some(({ source }) => source !== "upload");
  const consequence = stays
    ? "Its uploads, settings, grants and mounts are deleted, and it is again as it was shipped."
    : "Its versions, settings, grants, stored data and jobs are deleted.";
  confirmDialog(`${verb} ${plugin.name}?`, consequence, verb, async () => {
    if (await callPlugin(plugin, "DELETE")) return refresh(`${plugin.name} is as it was shipped.`);
    location.hash = listLink(plugin.tenant);
    notify(`Removed ${plugin.name}.`);
  });
}
