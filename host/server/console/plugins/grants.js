// What a plugin asks to reach, and what the operator has granted it.

import { h } from "../lib/dom.js";
import { formDialog } from "../ui/dialog.js";
import { field, input } from "../ui/form.js";
import { badge, button, card, code, empty } from "../ui/parts.js";
import { callPlugin } from "./parts.js";

/**
 * @import { Manifest, Plugin } from "../lib/types.js"
 * @import { Refresh } from "../ui/view.js"
 */

/** @param {string} capability Or a grant. */
function meaning(capability) {
  const [kind, target] = capability.split("=");
  if (kind === "key-value") return "Keeps data of its own, apart for each tenant.";
  if (kind === "jobs") return "Queues work for later, apart for each tenant.";
  if (kind === "files") return "Reads every file in a folder on the server, for any tenant.";
  return `Sends requests to ${target ? "this origin" : "an origin that you choose"}. They may hold the prompts and replies that it sees.`;
}

/**
 * @param {string} grant
 * @param {string} capability
 */
function meets(grant, capability) {
  const plain = grant.replace(/^http-private=/, "http=");
  if (capability === "http") return plain.startsWith("http=");
  return capability.startsWith("files=")
    ? plain.startsWith(`${capability}:`)
    : plain === capability;
}

/** @param {?Manifest} manifest */
const askedBy = (manifest) => [
  ...(manifest?.capabilities ?? []),
  ...(manifest?.optional_capabilities ?? []),
];

/**
 * The controls that turn one capability into a grant.
 * @param {string} capability
 */
function grantControls(capability) {
  const isFolder = capability.startsWith("files=");
  const target = input({
    required: true,
    placeholder: isFolder ? "/srv/data" : "https://api.example.com",
  });
  const isPrivate = input({ type: "checkbox" });
  const fields = [
    isFolder && field("Folder on the server", target),
    capability === "http" && field("Origin", target),
    capability.startsWith("http") && field("It may be a private address", isPrivate),
  ];
  const grant = () => {
    if (isFolder) return `${capability}:${target.value.trim()}`;
    const whole = capability === "http" ? `http=${target.value.trim()}` : capability;
    return isPrivate.checked ? whole.replace("http", "http-private") : whole;
  };
  return { fields, grant };
}

/**
 * A box to tick for each capability that is not granted yet. None is ticked at first.
 * @param {Manifest} manifest
 * @param {string[]} held
 */
export function grantChoices(manifest, held) {
  const choices = askedBy(manifest).map((capability) => {
    const isHeld = held.some((grant) => meets(grant, capability));
    const required = manifest.capabilities.includes(capability);
    const { fields, grant } = grantControls(capability);
    const details = h("fieldset", { class: "fields", hidden: true, disabled: true }, fields);
    const onchange = () => (details.hidden = details.disabled = !box.checked);
    const box = input({ type: "checkbox", required, checked: isHeld, disabled: isHeld, onchange });
    const standing = isHeld
      ? badge("granted", "good")
      : badge(required ? "required" : "optional", required ? "warn" : "plain");
    const element = h(
      "div",
      { class: "capability" },
      field(`Grant ${capability}`, box, meaning(capability)),
      standing,
      details,
    );
    return { element, chosen: () => (box.checked && !isHeld ? [grant()] : []) };
  });
  return {
    fields: choices.map(({ element }) => element),
    chosen: () => choices.flatMap(({ chosen }) => chosen()),
  };
}

/**
 * @param {Plugin} plugin
 * @param {Refresh} refresh
 */
export function grantsCard(plugin, refresh) {
  const held = plugin.grants.map((grant) => {
    const revoke = async () => {
      await callPlugin(plugin, "PATCH", [], { body: { revoke: [grant] } });
      await refresh(`Revoked ${grant}.`);
    };
    return item(
      grant,
      badge("granted", "good"),
      button("Revoke", revoke, { kind: "small", label: `Revoke ${grant}` }),
    );
  });
  // Any number of origins may be granted for `http`.
  const open = askedBy(plugin.manifest)
    .filter((asked) => asked === "http" || !plugin.grants.some((grant) => meets(grant, asked)))
    .map((asked) =>
      item(
        asked,
        badge("asked for"),
        button("Grant", () => grantDialog(plugin, asked, refresh), {
          kind: "small",
          label: `Grant ${asked}`,
        }),
      ),
    );
  const none = empty("It asks for none, so it can reach no storage, files or network.");
  return card(
    "Capabilities",
    null,
    held.length + open.length ? h("ul", { class: "items" }, held, open) : none,
  );
}

/**
 * @param {string} text
 * @param {HTMLElement} standing
 * @param {HTMLElement} action
 */
function item(text, standing, action) {
  return h(
    "li",
    {},
    h("div", {}, code(text), " ", standing, h("p", { class: "hint" }, meaning(text))),
    action,
  );
}

/**
 * @param {Plugin} plugin
 * @param {string} capability
 * @param {Refresh} refresh
 */
function grantDialog(plugin, capability, refresh) {
  const { fields, grant } = grantControls(capability);
  formDialog(`Grant ${capability} to ${plugin.name}`, {
    body: [h("p", {}, meaning(capability)), fields],
    verb: "Grant",
    async submit() {
      await callPlugin(plugin, "PATCH", [], { body: { grant: [grant()] } });
      await refresh(`Granted ${grant()}.`);
    },
  });
}
