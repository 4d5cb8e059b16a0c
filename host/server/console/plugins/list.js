// The plugins of the operator or of one tenant, and the place to drop a new one.

import { admin } from "../lib/api.js";
import { filePicker, h, onDrop, show } from "../lib/dom.js";
import { options } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { notifyError } from "../ui/notices.js";
import {
  button,
  callout,
  card,
  code,
  empty,
  muted,
  pageHead,
  table,
  whileBusy,
} from "../ui/parts.js";
import { view } from "../ui/view.js";
import { PLUGIN_FILES, review } from "./add.js";
import { listLink, pluginLink, stateBadges } from "./parts.js";

/**
 * @import { Page, PluginInfo, Tenant } from "../lib/types.js"
 * @typedef {{ plugins: PluginInfo[], problems: { file: string, problem: string }[] }} PluginList
 */

/** In the order in which a request meets them. */
const KINDS = /** @type {const} */ ([
  ["api", "APIs", "Serve routes"],
  ["template", "Templates", "Turn a conversation into a prompt"],
  ["sampler", "Samplers", "Decide how tokens are drawn"],
  ["formatter", "Formatters", "Turn output into text, reasoning and calls"],
  [null, "Granted", "Not added yet"],
]);

/** @type {Page} */
export function pluginsPage({ query, signal }) {
  const tenant = query.get("tenant");
  const { element, refresh } = view(
    signal,
    () => admin("GET", ["plugins"], { query: { tenant } }),
    render,
  );

  const take = (/** @type {File[]} */ files) =>
    whileBusy(choose, () => review(files, tenant, refresh)).catch(notifyError);
  const picker = filePicker(PLUGIN_FILES, take);
  const choose = button("Choose a file", () => picker.click(), { kind: "primary" });
  const zone = h(
    "div",
    { class: "drop-zone" },
    h("div", { class: "emblem" }, icon("upload")),
    h(
      "div",
      {},
      h("b", {}, "Drop a .wasm file to add or upgrade a plugin"),
      h("p", { class: "hint" }, "You review its routes and capabilities before any of it runs."),
    ),
    choose,
    picker,
  );
  const head = pageHead(
    "Plugins",
    "Everything above the logits, sandboxed and changed while the server runs.",
    ownerChoice(tenant),
  );
  const page = h("div", { class: "page" }, head, zone, element);
  onDrop(page, take);
  return page;
}

/** @param {?string} tenant */
function ownerChoice(tenant) {
  const choice = h("select", {
    "aria-label": "Owner",
    onchange: () => (location.hash = listLink(choice.value)),
  });
  const list = (/** @type {string[]} */ names) =>
    show(
      choice,
      options([["", "The operator’s"]]),
      names.flatMap((name) => options([[name, `Tenant ${name}`]], tenant)),
    );
  list(tenant ? [tenant] : []);
  admin("GET", ["tenants"]).then(
    (/** @type {{ tenants: Tenant[] }} */ { tenants }) => list(tenants.map(({ name }) => name)),
    notifyError,
  );
  return choice;
}

/** @param {PluginList} list */
function render({ plugins, problems }) {
  const title = (/** @type {PluginInfo} */ plugin) => [
    h("a", { href: pluginLink(plugin) }, plugin.name),
    plugin.problem && h("p", { class: "hint" }, plugin.problem),
  ];
  const groups = KINDS.map(([kind, heading, about]) => {
    const members = plugins.filter((plugin) => plugin.kind === kind);
    const rows = table(members, [
      ["Plugin", title],
      ["State", stateBadges],
      ["Version", ({ version }) => version ?? "–"],
      ["Source", ({ source }) => source ?? "–"],
      ["Grants", ({ grants }) => (grants.length ? code(grants.join(", ")) : muted("None"))],
    ]);
    rows.className = "aligned";
    return members.length > 0 && card(heading, muted(about), rows);
  });
  return [
    problems.map(({ file, problem }) =>
      callout("bad", [file && `${file} in the plugins folder: `, problem]),
    ),
    plugins.length ? groups : h("div", { class: "card" }, empty("There are no plugins here yet.")),
  ];
}
