// A plugin's kept versions, and the one on trial.

import { h } from "../lib/dom.js";
import { moment, percent, whole } from "../lib/format.js";
import { formDialog } from "../ui/dialog.js";
import { field, numberIn, numberInput } from "../ui/form.js";
import { badge, button, card, meter, muted, table } from "../ui/parts.js";
import { callPlugin } from "./parts.js";

/**
 * @import { Canary, Plugin, Version } from "../lib/types.js"
 * @import { Refresh } from "../ui/view.js"
 */

const SHOWN_DIGITS = 12;

/**
 * @param {Plugin} plugin
 * @param {Refresh} refresh
 */
export function versionsCard(plugin, refresh) {
  const rollBack = async (/** @type {?number} */ to) => {
    const { version } = await callPlugin(plugin, "POST", ["rollback"], { body: { to } });
    await refresh(`${plugin.name} is now at ${version}.`);
  };
  const title = (/** @type {Version} */ { number, version }) => [
    h("b", {}, version),
    muted(`#${number}`),
    number === plugin.number && badge("current", "good"),
    number === plugin.canary?.number && badge("canary", "accent"),
  ];
  const source = (/** @type {Version} */ { source, signed_by, origin }) => [
    source,
    signed_by && Object.assign(badge("signed", "good"), { title: signed_by }),
    origin && h("p", { class: "hint" }, origin),
  ];
  const mayTry = !plugin.tenant && !plugin.canary && plugin.state === "serving";
  const actions = (/** @type {Version} */ { number, version }) =>
    number !== plugin.number &&
    number !== plugin.canary?.number && [
      mayTry &&
        button("Canary", () => shareDialog(plugin, number, version, refresh), {
          kind: "small",
          label: `Canary #${number}`,
        }),
      button("Serve", () => rollBack(number), { kind: "small", label: `Serve #${number}` }),
    ];
  return card(
    "Versions",
    plugin.previous !== null &&
      button("Roll back", () => rollBack(null), { kind: "small", icon: "again" }),
    table(plugin.versions.toReversed(), [
      ["Version", title],
      ["Source", source],
      ["SHA-256", ({ digest }) => h("code", { title: digest }, digest.slice(0, SHOWN_DIGITS))],
      ["Added", ({ added_at }) => (added_at ? moment(added_at) : muted("With the server"))],
      ["Actions", actions, "actions"],
    ]),
  );
}

/**
 * @param {Plugin} plugin
 * @param {Canary} canary
 * @param {Refresh} refresh
 */
export function canaryCard(plugin, canary, refresh) {
  const promote = async () => {
    await callPlugin(plugin, "POST", ["canary", "promote"]);
    await refresh(`${canary.version} now serves every request.`);
  };
  const abort = async () => {
    await callPlugin(plugin, "DELETE", ["canary"]);
    await refresh(`${plugin.version} serves every request again.`);
  };
  const sides = [
    {
      version: plugin.version,
      role: badge("current", "good"),
      share: 1 - canary.percent / 100,
      ...canary.old,
    },
    {
      version: canary.version,
      role: badge("canary", "accent"),
      share: canary.percent / 100,
      ...canary.new,
    },
  ];
  return card(
    "Canary",
    [
      button("Change share", () => shareDialog(plugin, canary.number, canary.version, refresh), {
        kind: "small",
      }),
      button("Abort", abort, { kind: "small" }),
      button("Promote", promote, { kind: "small primary" }),
    ],
    table(sides, [
      ["Version", ({ version, role }) => [h("b", {}, version), role]],
      ["Share", ({ share }) => [meter(share), percent(share)]],
      ["Requests", ({ requests }) => whole(requests), "number"],
      ["Failed", ({ failed }) => whole(failed), "number"],
    ]),
  );
}

/**
 * @param {Plugin} plugin
 * @param {number} number
 * @param {string} version
 * @param {Refresh} refresh
 */
function shareDialog(plugin, number, version, refresh) {
  const share = numberInput({
    required: true,
    min: 1,
    max: 99,
    value: plugin.canary?.percent ?? 10,
  });
  formDialog(`Try ${plugin.name} ${version}`, {
    body: field(
      "Percent of requests",
      share,
      "The server rolls it back if it fails more often than the current version.",
    ),
    verb: "Set the share",
    async submit() {
      await callPlugin(plugin, "PUT", ["canary"], { body: { number, percent: numberIn(share) } });
      await refresh(`${version} gets ${share.value}% of requests.`);
    },
  });
}
