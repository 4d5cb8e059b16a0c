// All tenants.

import { admin } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { brief, whole } from "../lib/format.js";
import { button, meter, muted, pageHead, table } from "../ui/parts.js";
import { view } from "../ui/view.js";
import { addTenantDialog } from "./settings.js";

/**
 * @import { Page, Tenant } from "../lib/types.js"
 * @import { Key } from "./keys.js"
 */

/** @type {Page} */
export function tenantsPage({ signal }) {
  const load = () => Promise.all([admin("GET", ["tenants"]), admin("GET", ["keys"])]);
  const { element } = view(signal, load, ([{ tenants }, { keys }]) => tenantTable(tenants, keys));
  const add = button("Add a tenant", addTenantDialog, { kind: "primary", icon: "plus" });
  const about =
    "Each team, customer or application has its own keys, limits and share of the models.";
  return h("div", { class: "page" }, pageHead("Tenants", about, add), element);
}

/**
 * @param {Tenant[]} tenants
 * @param {Key[]} keys
 */
function tenantTable(tenants, keys) {
  const held = new Map();
  for (const { tenant, revoked_at } of keys) {
    if (!revoked_at) held.set(tenant, (held.get(tenant) ?? 0) + 1);
  }
  const limit = (/** @type {?number} */ most) => (most === null ? muted("No limit") : whole(most));
  const month = (/** @type {Tenant} */ { tokens_this_month: used, monthly_tokens: most }) =>
    most === null
      ? whole(used)
      : [meter(most ? used / most : 1), `${brief(used)} of ${brief(most)}`];
  return h(
    "div",
    { class: "card" },
    table(tenants, [
      ["Tenant", ({ name }) => h("a", { href: `#/tenants/${name}` }, name)],
      ["Keys", ({ name }) => held.get(name) ?? 0, "number"],
      ["Running", (tenant) => tenant.running_requests, "number"],
      ["Requests a minute", (tenant) => limit(tenant.requests_per_minute), "number"],
      ["Tokens a minute", (tenant) => limit(tenant.tokens_per_minute), "number"],
      ["Tokens this month", month, "number"],
    ]),
  );
}
