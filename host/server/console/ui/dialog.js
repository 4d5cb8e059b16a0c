// Modal dialogs. The browser keeps the focus inside one, and closes it on Escape.

import { h, keepFocus, newId } from "../lib/dom.js";
import { form } from "./form.js";
import { notifyError } from "./notices.js";
import { button } from "./parts.js";

/** @import { Form } from "./form.js" */

/**
 * It closes once `submit` succeeds.
 * @param {string} title
 * @param {Form & { cancel?: string, isWide?: boolean }} spec
 */
export function formDialog(title, spec) {
  const id = newId();
  const dialog = h("dialog", { "aria-labelledby": id, class: spec.isWide && "wide" });
  const submit = async () => {
    try {
      await spec.submit();
      dialog.close();
    } catch (error) {
      if (dialog.open) throw error;
      // The user did not wait for a slow change.
      notifyError(error);
    }
  };
  const cancel = button(spec.cancel ?? "Cancel", () => dialog.close());
  dialog.append(h("h2", { id }, title), form({ ...spec, submit }, cancel));

  const restoreFocus = keepFocus();
  dialog.addEventListener("close", () => {
    dialog.remove();
    restoreFocus();
  });
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Asks before something that cannot be undone.
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @param {() => unknown} submit
 */
export function confirmDialog(question, consequence, verb, submit) {
  formDialog(question, { body: h("p", {}, consequence), verb, submit, isDangerous: true });
}
