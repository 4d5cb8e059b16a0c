// A tenant's settings, shown and edited.

import { admin } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { size, whole } from "../lib/format.js";
import { formDialog } from "../ui/dialog.js";
import { field, input, numberIn, numberInput } from "../ui/form.js";
import { notify } from "../ui/notices.js";
import { button, card, facts, muted } from "../ui/parts.js";

/**
 * @import { Child, Json, Tenant } from "../lib/types.js"
 * @import { Refresh } from "../ui/view.js"
 */

const MIB = 1024 ** 2;

const LIMITS = /** @type {const} */ ([
  ["requests_per_minute", "Requests a minute"],
  ["tokens_per_minute", "Tokens a minute"],
  ["concurrent_requests", "Requests at once"],
  ["monthly_tokens", "Tokens a month"],
]);

const LISTS = /** @type {const} */ ([
  ["models", "Models"],
  ["plugins", "Plugins"],
]);

const SWITCHES = /** @type {const} */ ([
  ["may_upload", "May upload plugins"],
  ["may_trace", "May trace its requests"],
  ["trace_all", "Trace every request"],
]);

/**
 * @param {Tenant} tenant
 * @param {Refresh} refresh
 */
export function settingsCard(tenant, refresh) {
  /** @type {[string, Child][]} */
  const pairs = [];
  for (const [key, title] of LIMITS) {
    pairs.push([title, tenant[key] === null ? muted("No limit") : whole(tenant[key])]);
  }
  pairs.push(["KV cache", tenant.kv_bytes === null ? muted("No limit") : size(tenant.kv_bytes)]);
  pairs.push(["Weight", tenant.weight]);
  for (const [key, title] of LISTS) {
    pairs.push([title, tenant[key] === null ? muted("All") : tenant[key].join(", ") || "None"]);
  }
  for (const [key, title] of SWITCHES) pairs.push([title, tenant[key] ? "Yes" : "No"]);
  const edit = button("Edit", () => editDialog(tenant, refresh), {
    kind: "small",
    label: "Edit settings",
  });
  return card("Settings", edit, facts(pairs));
}

/** @param {Partial<Tenant>} tenant */
function settingsFields(tenant) {
  /** @type {[key: string, control: HTMLInputElement, read: () => unknown][]} */
  const controls = [];
  const unlimited = { min: 0, placeholder: "No limit" };
  const numbers = LIMITS.map(([key, title]) => {
    const control = numberInput({ ...unlimited, value: tenant[key] });
    controls.push([key, control, () => numberIn(control)]);
    return field(title, control);
  });
  const cache = numberInput({
    ...unlimited,
    step: "any",
    value: tenant.kv_bytes && tenant.kv_bytes / MIB,
  });
  controls.push([
    "kv_bytes",
    cache,
    () => (cache.value ? Math.round(Number(cache.value) * MIB) : null),
  ]);
  const weight = numberInput({ min: 1, placeholder: "1", value: tenant.weight });
  controls.push(["weight", weight, () => numberIn(weight)]);
  const lists = LISTS.map(([key, title]) => {
    const names = tenant[key];
    const control = input({
      placeholder: names?.length === 0 ? "None" : "All",
      value: names?.join(", "),
    });
    const read = () =>
      control.value
        .split(",")
        .map((name) => name.trim())
        .filter(Boolean);
    controls.push([key, control, () => (read().length ? read() : null)]);
    return field(title, control, "Names, with commas.");
  });
  const switches = SWITCHES.map(([key, title]) => {
    const control = input({ type: "checkbox", checked: tenant[key] });
    controls.push([key, control, () => control.checked]);
    return field(title, control);
  });

  const isEdited = (/** @type {HTMLInputElement} */ control) =>
    control.type === "checkbox"
      ? control.checked !== control.defaultChecked
      : control.value !== control.defaultValue;
  return {
    body: [
      h(
        "div",
        { class: "pairs" },
        numbers,
        field("KV cache in MiB", cache),
        field("Weight", weight),
        lists,
      ),
      ...switches,
    ],
    /** @returns {Json} Only what was edited, so that another operator's changes stay. */
    changes: () =>
      Object.fromEntries(
        controls.filter(([, control]) => isEdited(control)).map(([key, , read]) => [key, read()]),
      ),
  };
}

export function addTenantDialog() {
  const name = input({ required: true, placeholder: "acme" });
  const { body, changes } = settingsFields({ may_trace: true });
  formDialog("Add a tenant", {
    body: [field("Name", name, "Lower-case letters, digits, - and _."), body],
    verb: "Add",
    isWide: true,
    async submit() {
      const tenant = await admin("POST", ["tenants"], {
        body: { name: name.value.trim(), ...changes() },
      });
      location.hash = `#/tenants/${tenant.name}`;
      notify(`Added ${tenant.name}.`);
    },
  });
}

/**
 * @param {Tenant} tenant
 * @param {Refresh} refresh
 */
function editDialog(tenant, refresh) {
  const { body, changes } = settingsFields(tenant);
  formDialog(`Settings of ${tenant.name}`, {
    body,
    verb: "Save",
    isWide: true,
    async submit() {
      await admin("PATCH", ["tenants", tenant.name], { body: changes() });
      await refresh("Saved. It holds from the next request.");
    },
  });
}
