// Asks for the admin token.

import { ApiError, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { formDialog } from "./dialog.js";
import { field, form, input } from "./form.js";
import { icon } from "./icons.js";
import { code } from "./parts.js";

function signInForm() {
  const token = input({
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "current-password",
  });
  const body = [
    field("Admin token", token, "It stays in this page’s memory, so a reload signs you out."),
    h(
      "div",
      { class: "aside" },
      h("p", {}, "It is in the server’s data folder. By default, on Linux:"),
      h("pre", {}, "cat ~/.local/share/sconce/admin-token"),
      h("p", {}, "If the server was given ", code("SCONCE_ADMIN_TOKEN"), ", it is that."),
    ),
  ];
  const submit = async () => {
    const secret = token.value.trim();
    await request("GET", "admin/models", { secret }).catch((error) => {
      const isWrong = error instanceof ApiError && error.status === 401;
      throw isWrong ? new Error("That is not this server’s admin token.") : error;
    });
    session.set("token", secret);
  };
  return { body, verb: "Sign in", submit };
}

export function signInDialog() {
  formDialog("Sign in", signInForm());
}

/** @param {string} section */
export function signInPage(section) {
  return h(
    "div",
    { class: "sign-in card" },
    h("div", { class: "emblem" }, icon("lock")),
    h("h1", { tabindex: -1 }, `Sign in to see ${section.toLowerCase()}`),
    form(signInForm()),
  );
}
