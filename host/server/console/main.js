// The frame around the pages, and the choice of a page by the address's fragment.

import { focusHeading, h, show } from "./lib/dom.js";
import { session } from "./lib/session.js";
import { metricsPage } from "./metrics/page.js";
import { watch } from "./metrics/watch.js";
import { modelsPage } from "./models/page.js";
import { playgroundPage } from "./playground/page.js";
import { pluginPage } from "./plugins/detail.js";
import { pluginsPage } from "./plugins/list.js";
import { tenantPage } from "./tenants/detail.js";
import { tenantsPage } from "./tenants/list.js";
import { usagePage } from "./tenants/usage.js";
import { icon } from "./ui/icons.js";
import { notices } from "./ui/notices.js";
import { button } from "./ui/parts.js";
import { signInDialog, signInPage } from "./ui/sign-in.js";

/** @import { Page } from "./lib/types.js" */

/** @type {{ id: string, title: string, page: Page, item?: Page, isOpen?: boolean }[]} */
const SECTIONS = [
  { id: "playground", title: "Playground", page: playgroundPage, isOpen: true },
  { id: "metrics", title: "Metrics", page: metricsPage, isOpen: true },
  { id: "models", title: "Models", page: modelsPage },
  { id: "plugins", title: "Plugins", page: pluginsPage, item: pluginPage },
  { id: "tenants", title: "Tenants", page: tenantsPage, item: tenantPage },
  { id: "usage", title: "Usage", page: usagePage },
];

const links = SECTIONS.map(({ id, title }) => h("a", { href: `#/${id}` }, icon(id), title));
const status = h("span", { class: "status" }, "Connecting");
const account = h("div");
const outage = h("div", { class: "outage", role: "status" });
const main = h("main");
let visit = new AbortController();

function showPage() {
  visit.abort();
  visit = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();

  const [path, query] = location.hash.split("?");
  // The names of plugins and tenants have no other characters.
  const [, id, name] = /^#\/(\w+)(?:\/([\w-]+))?$/.exec(path) ?? [];
  const section = SECTIONS.find((each) => each.id === id) ?? SECTIONS[0];
  links.forEach((link, index) => (link.ariaCurrent = SECTIONS[index] === section ? "page" : null));
  document.title = [name, section.title, "Sconce"].filter(Boolean).join(" · ");

  const page = (name && section.item) || section.page;
  const context = { name, query: new URLSearchParams(query), signal: visit.signal };
  show(main, section.isOpen || session.token ? page(context) : signInPage(section.title));
  show(
    account,
    session.token
      ? button("Sign out", () => location.reload(), { kind: "quiet", icon: "leave" })
      : button("Sign in", signInDialog, { kind: "quiet", icon: "lock" }),
  );
}

function navigate() {
  showPage();
  scrollTo(0, 0);
  focusHeading();
}

function showConnection() {
  const state = watch.problem ? "Disconnected" : "Connected";
  if (status.textContent === state) return;
  status.textContent = state;
  status.dataset.tone = watch.problem ? "bad" : "good";
  show(outage, watch.problem && `${watch.problem} Trying again…`);
}

document.body.append(
  h("button", { class: "button skip", onclick: focusHeading }, "Skip to the page"),
  h(
    "header",
    { class: "sidebar" },
    h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Sconce"),
    h("nav", { "aria-label": "Sections" }, links),
    h("div", { class: "account" }, status, account),
  ),
  h("div", { class: "content" }, outage, main),
  notices,
);
addEventListener("hashchange", navigate);
// A file that misses its target would take the place of the console, and end the sign-in.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event instanceof DragEvent && event.dataTransfer?.types.includes("Files")) {
      event.preventDefault();
    }
  });
}
session.addEventListener("token", navigate);
watch.addEventListener("sample", showConnection);
watch.start();
showPage();
