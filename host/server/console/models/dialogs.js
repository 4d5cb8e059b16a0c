// The changes to models that need a form.

import { admin } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { confirmDialog, formDialog } from "../ui/dialog.js";
import { field, input, numberIn, numberInput, options } from "../ui/form.js";

/** @import { Refresh } from "../ui/view.js" */

/** @param {Refresh} refresh */
export function loadDialog(refresh) {
  const source = input({ required: true, placeholder: "HuggingFaceTB/SmolLM2-360M-Instruct" });
  const name = input({ placeholder: "From its source" });
  const quantize = h(
    "select",
    {},
    options([["", "As the server does"], "none", "q8_0", "q4_k", "q4_0"]),
  );
  const context = numberInput({ min: 1, placeholder: "Automatic" });
  const cache = input({ placeholder: "Such as 2GiB" });
  formDialog("Load a model", {
    body: [
      field(
        "Source",
        source,
        "A Hugging Face id, or a folder or file on the server. A download may take minutes, and goes on if you close this.",
      ),
      h(
        "div",
        { class: "pairs" },
        field("Name", name),
        field("Quantize", quantize),
        field("Context length", context),
        field("KV cache", cache),
      ),
    ],
    verb: "Load",
    async submit() {
      const body = {
        source: source.value.trim(),
        name: name.value.trim() || null,
        quantize: quantize.value || null,
        context_length: numberIn(context),
        kv_memory: cache.value.trim() || null,
      };
      const model = await admin("POST", ["models"], { body });
      await refresh(`${model.name} is serving.`);
    },
  });
}

/**
 * @param {string} name
 * @param {Refresh} refresh
 */
export function unloadDialog(name, refresh) {
  const consequence = "New requests will no longer find it. Those that are running will finish.";
  confirmDialog(`Unload ${name}?`, consequence, "Unload", async () => {
    await admin("DELETE", ["models", name]);
    await refresh(`Unloaded ${name}.`);
  });
}

/**
 * @param {string[]} models
 * @param {Refresh} refresh
 * @param {string} [existing] The alias to move.
 * @param {string} [current] Its model.
 */
export function aliasDialog(models, refresh, existing, current) {
  const alias = input({ required: true, placeholder: "chat", value: existing });
  const model = h("select", { required: true }, options(models, current));
  formDialog(existing ? `Move ${existing}` : "Add an alias", {
    body: [!existing && field("Alias", alias), field("Model", model)],
    verb: existing ? "Move" : "Add",
    async submit() {
      const name = alias.value.trim();
      await admin("PUT", ["aliases", name], { body: { model: model.value } });
      await refresh(`${name} now leads to ${model.value}.`);
    },
  });
}
