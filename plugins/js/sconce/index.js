/**
 * What a Sconce plugin in JavaScript is written with. Import it as "sconce".
 *
 * plugin.js has, by the plugin's kind:
 *
 *     api        calls of `route`, and optionally `export function fail(request, error, response)`
 *     template   `export function render(model, conversation)`, which returns segments
 *     sampler    `export function begin(turn, plan)`, which may return a Policy
 *     formatter  `export function begin(turn)`, which may return a Filter
 *
 * A plugin that asks for `jobs` also exports `runJob(id, input)`. Any of them may be async.
 */

export * as context from "./context.js";
export * as files from "./files.js";
export * as inference from "./inference.js";
export * as jobs from "./jobs.js";
export * as keyValue from "./key-value.js";
export * as outbound from "./outbound.js";

export * from "./decoding.js";
export * from "./errors.js";
export * from "./fields.js";
export * from "./http.js";
export * from "./model.js";
export { route } from "./routes.js";
export * from "./values.js";
