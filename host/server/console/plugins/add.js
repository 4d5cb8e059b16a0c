// Shows what a file is and what it asks for, and adds it once the operator agrees.

import { admin } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { formDialog } from "../ui/dialog.js";
import { codeArea, field, input, numberIn, numberInput, objectIn } from "../ui/form.js";
import { callout, code, facts, muted } from "../ui/parts.js";
import { grantChoices } from "./grants.js";
import { callPlugin, pluginLink, routeList } from "./parts.js";

/**
 * @import { Child, Manifest, Plugin, PluginInfo } from "../lib/types.js"
 * @import { Refresh } from "../ui/view.js"
 */

/** A plugin, and the signature that lies beside it. */
export const PLUGIN_FILES = ".wasm,.json";

/**
 * @param {File[]} files
 * @param {?string} tenant Whose it will be, if not the operator's.
 * @param {Refresh} refresh
 */
export async function review(files, tenant, refresh) {
  const signatures = files.filter(({ name }) => name.endsWith(".json"));
  const [file, ...others] = files.filter((each) => !signatures.includes(each));
  if (!file || others.length) {
    throw new Error("Choose one .wasm file, with its .sigstore.json file if it is signed.");
  }
  // A copy, so that what is added is what was reviewed, even if the file is built again meanwhile.
  const body = new Blob([await file.arrayBuffer()]);
  /** @type {[{ manifest: Manifest, digest: string }, { plugins: PluginInfo[] }]} */
  const [{ manifest, digest }, { plugins }] = await Promise.all([
    admin("POST", ["manifest"], { body }),
    admin("GET", ["plugins"], { query: { tenant } }),
  ]);
  const { name, version } = manifest;
  const known = plugins.find((plugin) => plugin.name === name);
  /** @type {?Plugin} */
  const old = known?.version ? await callPlugin(known, "GET") : null;

  const grants = grantChoices(manifest, known?.grants ?? []);
  const mount = input({ placeholder: "/prefix or :PORT" });
  const percent = numberInput({ min: 1, max: 99, placeholder: "All at once" });
  const settings = codeArea("", { rows: 2, placeholder: JSON.stringify(manifest.config) });
  const signature = input({ type: "file", accept: ".json", multiple: true });
  const mayMount = !tenant && manifest.kind === "api" && !old?.mounts.length;
  const origins = manifest.mount.cors_origins ?? [];

  async function submit() {
    const json = (/** @type {object} */ value) =>
      Object.keys(value).length ? JSON.stringify(value) : null;
    const at = mount.value.trim();
    const query = {
      tenant,
      canary: numberIn(percent),
      grants: json(grants.chosen()),
      settings: json(objectIn(settings)),
      mounts: json(at ? [{ at }] : []),
      signatures: json(
        await Promise.all([...signatures, ...(signature.files ?? [])].map(readSignature)),
      ),
    };
    const plugin = await admin("POST", ["plugins"], { body, query });
    location.hash = pluginLink(plugin);
    await refresh(query.canary ? `${name} ${version} is on trial.` : `Added ${name} ${version}.`);
  }

  formDialog(old ? `Upgrade ${name}` : `Add ${name}`, {
    body: [
      h(
        "div",
        // The dialog opens at its top, and no key that is pressed by habit grants anything.
        { class: "stack close", tabindex: -1, autofocus: true },
        manifest.description && h("p", {}, manifest.description),
        facts([
          ["Kind", manifest.kind],
          ["Version", old ? `${old.version} → ${version}` : version],
          ["Size", size(body.size)],
          ["Runs for", tenant ?? "Every tenant"],
        ]),
        h("p", { class: "hint" }, "SHA-256 ", code(digest)),
      ),
      manifest.kind === "api" && part("Routes", routeList(manifest.routes, old?.manifest?.routes)),
      origins.length > 0 &&
        callout("warn", `Where it is mounted, it lets the pages of ${origins.join(", ")} call it.`),
      part(
        "Capabilities",
        grants.fields.length
          ? grants.fields
          : muted("None. It can reach no storage, files or network."),
      ),
      old?.state === "serving" &&
        !tenant &&
        field(
          "Canary percent",
          percent,
          "Tries it on a share of requests, and rolls it back if it fails more often.",
        ),
      mayMount &&
        field(
          "Mount",
          mount,
          manifest.mount.required
            ? "It serves nowhere until it has a mount."
            : "With none, it serves at the root.",
        ),
      h(
        "details",
        {},
        h(
          "summary",
          {},
          signatures.length ? "Settings (a signature is attached)" : "Settings and signature",
        ),
        h(
          "div",
          { class: "fields" },
          field("Settings", settings, "A JSON object of the keys to change."),
          field(
            "Signature",
            signature,
            "Its .sigstore.json file, if the server trusts only certain keys.",
          ),
        ),
      ),
    ],
    verb: old ? "Upgrade" : "Add",
    isWide: true,
    submit,
  });
}

/**
 * @param {string} title
 * @param {Child} body
 */
const part = (title, body) => h("section", { class: "stack close" }, h("h3", {}, title), body);

/** @param {File} file */
async function readSignature(file) {
  try {
    return JSON.parse(await file.text());
  } catch {
    throw new Error(`The signature ${file.name} is not JSON.`);
  }
}
