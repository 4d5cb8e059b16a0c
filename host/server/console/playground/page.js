// A conversation with a model, beside its options and its trace.

import { ApiError, messageOf } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { watch } from "../metrics/watch.js";
import { formDialog } from "../ui/dialog.js";
import { field, input, options } from "../ui/form.js";
import { button, callout } from "../ui/parts.js";
import { listModels } from "./chat.js";
import { conversation } from "./conversation.js";
import { optionsPanel } from "./options.js";
import { tracePanel } from "./trace.js";

/** @import { Page } from "../lib/types.js" */

/** @type {ReturnType<typeof build> | undefined} Kept, so that a reply goes on out of sight. */
let playground;

/** @type {Page} */
export function playgroundPage({ signal }) {
  const { element, findModels, onReturn } = (playground ??= build());
  session.addEventListener("key", findModels, { signal });
  let wasAway = false;
  const onSample = () => {
    if (wasAway && !watch.problem) findModels();
    wasAway = Boolean(watch.problem);
  };
  watch.addEventListener("sample", onSample, { signal });
  findModels();
  requestAnimationFrame(onReturn);
  return element;
}

function build() {
  const model = h("select", { "aria-label": "Model", hidden: true });
  const obstacle = h("div", { class: "obstacle", role: "status" });
  const settings = optionsPanel();
  const trace = tracePanel();
  const side = tabs({ Options: settings.element, Trace: trace.element });
  const chat = conversation({
    model: () => model.value,
    fields: settings.fields,
    isTraced: settings.isTraced,
    onTraced: trace.open,
    showTrace() {
      side.choose("Trace");
      // On a narrow screen it is below the conversation.
      side.element.scrollIntoView({ block: "nearest" });
    },
  });

  async function findModels() {
    try {
      const names = await listModels();
      show(model, options(names, model.value));
      model.hidden = !names.length;
      const load = h("a", { class: "button small", href: "#/models" }, "Load one");
      show(obstacle, !names.length && callout("warn", "There is no model to talk to.", load));
    } catch (error) {
      show(obstacle, explain(error));
    }
  }

  const head = h(
    "header",
    {},
    h("h1", { tabindex: -1 }, "Playground"),
    model,
    button("New chat", chat.clear, { icon: "plus" }),
  );
  const element = h(
    "div",
    { class: "playground" },
    h("div", { class: "talk" }, head, obstacle, chat.elements),
    side.element,
  );
  return { element, findModels, onReturn: chat.scrollToEnd };
}

/** @param {unknown} error Why the models cannot be listed. */
function explain(error) {
  const status = error instanceof ApiError ? error.status : 0;
  if (status === 401) {
    const text = session.key ? messageOf(error) : "This server needs a tenant’s API key.";
    return callout("warn", text, button("Enter a key", keyDialog, { kind: "small" }));
  }
  return (
    status > 0 &&
    callout(
      "bad",
      status === 404
        ? "The playground needs the openai plugin, served at the root."
        : messageOf(error),
    )
  );
}

function keyDialog() {
  const key = input({
    type: "password",
    autocomplete: "new-password",
    required: true,
    placeholder: "sk-sconce-…",
  });
  formDialog("Use an API key", {
    body: field(
      "Tenant’s key",
      key,
      "The operator makes one under Tenants. The admin token is not one.",
    ),
    verb: "Use the key",
    submit: () => session.set("key", key.value.trim()),
  });
}

/** @param {Record<string, HTMLElement>} contents By title. */
function tabs(contents) {
  const titles = Object.keys(contents);
  const panels = titles.map((title) =>
    h("div", { role: "tabpanel", "aria-label": title }, contents[title]),
  );
  const handles = titles.map((title) =>
    h("button", { role: "tab", onclick: () => choose(title) }, title),
  );

  /** @param {string} chosen */
  function choose(chosen) {
    titles.forEach((title, index) => {
      panels[index].hidden = title !== chosen;
      handles[index].ariaSelected = String(title === chosen);
      handles[index].tabIndex = title === chosen ? 0 : -1;
    });
    handles[titles.indexOf(chosen)].focus();
  }

  const onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
    const step = { ArrowLeft: titles.length - 1, ArrowRight: 1 }[key];
    if (step) choose(titles[(panels.findIndex(({ hidden }) => !hidden) + step) % titles.length]);
  };
  choose(titles[0]);
  return {
    element: h(
      "aside",
      { class: "side" },
      h("div", { role: "tablist", onkeydown }, handles),
      panels,
    ),
    choose,
  };
}
