// The models, their aliases and their memory.

import { admin } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { size, whole } from "../lib/format.js";
import { badge, button, card, empty, meter, muted, pageHead, table } from "../ui/parts.js";
import { view } from "../ui/view.js";
import { aliasDialog, loadDialog, unloadDialog } from "./dialogs.js";

/**
 * @import { Model, Page } from "../lib/types.js"
 * @import { Refresh } from "../ui/view.js"
 * @typedef {object} ModelList
 * @property {Model[]} models
 * @property {Record<string, string>} aliases
 * @property {number} memory_budget
 * @property {number} memory_used
 * @property {number} memory_unloading
 */

/** @type {Page} */
export function modelsPage({ signal }) {
  const { element, refresh } = view(signal, () => admin("GET", ["models"]), render);
  const load = button("Load a model", () => loadDialog(refresh), { kind: "primary", icon: "plus" });
  return h(
    "div",
    { class: "page" },
    pageHead("Models", "Load, name and unload models while the others serve.", load),
    element,
  );
}

/**
 * @param {ModelList} list
 * @param {Refresh} refresh
 */
function render(list, refresh) {
  const unloading = list.memory_unloading ? `, ${size(list.memory_unloading)} being freed` : "";
  const memory = [
    muted(`${size(list.memory_used)} of ${size(list.memory_budget)}${unloading}`),
    meter(list.memory_used / list.memory_budget),
  ];
  const none = empty(
    "No model is loaded. Load one by its Hugging Face id, or from a file on the server.",
  );
  return [
    card("Loaded", memory, list.models.length ? modelTable(list.models, refresh) : none),
    aliasCard(list, refresh),
  ];
}

/**
 * @param {Model[]} models
 * @param {Refresh} refresh
 */
function modelTable(models, refresh) {
  const title = (/** @type {Model} */ model) => [
    h("b", {}, model.name),
    model.default && badge("default", "accent"),
    model.state !== "serving" && badge(model.state, "bad"),
    model.problem && h("p", { class: "hint" }, model.problem),
  ];
  const actions = (/** @type {Model} */ { name, state, default: isDefault }) => {
    const makeDefault = async () => {
      await admin("PUT", ["default-model"], { body: { model: name } });
      await refresh(`${name} is now the default.`);
    };
    return [
      !isDefault &&
        state === "serving" &&
        button("Make default", makeDefault, { kind: "small", label: `Make default: ${name}` }),
      button("Unload", () => unloadDialog(name, refresh), {
        kind: "small",
        label: `Unload ${name}`,
      }),
    ];
  };
  return table(models, [
    ["Model", title],
    ["Format", (model) => model.format ?? "–"],
    ["Device", (model) => model.device ?? "–"],
    ["Context", (model) => (model.context_length ? whole(model.context_length) : "–"), "number"],
    ["Memory", (model) => (model.memory ? size(model.memory) : "–"), "number"],
    ["Actions", actions, "actions"],
  ]);
}

/**
 * @param {ModelList} list
 * @param {Refresh} refresh
 */
function aliasCard(list, refresh) {
  const names = list.models.filter(({ state }) => state === "serving").map(({ name }) => name);
  const aliases = Object.entries(list.aliases);
  const actions = (/** @type {[string, string]} */ [alias, model]) => {
    const remove = async () => {
      await admin("DELETE", ["aliases", alias]);
      await refresh(`Removed the alias ${alias}.`);
    };
    return [
      button("Move", () => aliasDialog(names, refresh, alias, model), {
        kind: "small",
        label: `Move ${alias}`,
      }),
      button("Remove", remove, { kind: "small", label: `Remove ${alias}` }),
    ];
  };
  return card(
    "Aliases",
    names.length > 0 &&
      button("Add an alias", () => aliasDialog(names, refresh), { kind: "small" }),
    aliases.length
      ? table(aliases, [
          ["Alias", ([alias]) => h("b", {}, alias)],
          ["Model", ([, model]) => [model, !names.includes(model) && badge("not loaded", "warn")]],
          ["Actions", actions, "actions"],
        ])
      : empty(
          "An alias is a further name for a model. Move it, and its clients change models with no gap.",
        ),
  );
}
