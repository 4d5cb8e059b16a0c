// Streams a reply from the `openai` plugin.

import { ApiError, request } from "../lib/api.js";
import { session } from "../lib/session.js";

/**
 * @import { Json } from "../lib/types.js"
 * @typedef {{ id: string, type: "function", function: { name: string, arguments: string } }} Call
 * @typedef {{ prompt_tokens: number, completion_tokens: number }} Usage
 *
 * @typedef {object} Reply
 * @property {?string} id The request's.
 * @property {string} text
 * @property {string} reasoning
 * @property {Call[]} calls
 * @property {?string} finish
 * @property {?Usage} usage
 * @property {?number} firstMs Until its first piece came.
 * @property {number} lastMs
 */

/** @returns {Reply} */
export function emptyReply() {
  return {
    id: null,
    text: "",
    reasoning: "",
    calls: [],
    finish: null,
    usage: null,
    firstMs: null,
    lastMs: 0,
  };
}

/** @param {Reply} reply */
export const isEmpty = ({ text, reasoning, calls }) => !text && !reasoning && !calls.length;

/**
 * A reply as a message of the next request.
 * @param {Reply} reply
 */
export function asMessage({ text, reasoning, calls }) {
  return {
    role: "assistant",
    content: text,
    reasoning_content: reasoning || undefined,
    tool_calls: calls.length ? calls : undefined,
  };
}

/** @returns {Promise<string[]>} The default one first. */
export async function listModels() {
  const response = await request("GET", "v1/models", { secret: session.key });
  return (await response.json()).data.map((/** @type {{ id: string }} */ { id }) => id);
}

/**
 * Fills in a reply as it comes. If this throws, the reply has what came until then.
 * @param {Reply} reply
 * @param {Json} fields
 * @param {{ isTraced: boolean, signal: AbortSignal, onChange: () => void }} options
 */
export async function stream(reply, fields, { isTraced, signal, onChange }) {
  const began = performance.now();
  const response = await request("POST", "v1/chat/completions", {
    body: { ...fields, n: undefined, stream: true, stream_options: { include_usage: true } },
    headers: { "content-type": "application/json", ...(isTraced && { "x-sconce-trace": "1" }) },
    secret: session.key,
    signal,
  });
  reply.id = response.headers.get("x-request-id");
  for await (const data of events(response)) {
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ApiError(String(chunk.error.message), response.status, reply.id);
    add(reply, chunk);
    reply.lastMs = performance.now() - began;
    if (!isEmpty(reply)) reply.firstMs ??= reply.lastMs;
    onChange();
  }
  throw new Error("The connection was lost before the reply ended.");
}

/**
 * @param {Reply} reply
 * @param {any} chunk
 */
function add(reply, chunk) {
  const { delta, finish_reason } = chunk.choices?.[0] ?? {};
  reply.usage = chunk.usage ?? reply.usage;
  reply.finish = finish_reason ?? reply.finish;
  reply.text += delta?.content ?? "";
  reply.reasoning += delta?.reasoning_content ?? "";
  for (const { index, id, function: part } of delta?.tool_calls ?? []) {
    reply.calls[index] ??= { id, type: "function", function: { name: "", arguments: "" } };
    reply.calls[index].function.name += part?.name ?? "";
    reply.calls[index].function.arguments += part?.arguments ?? "";
  }
}

/**
 * The data of each server-sent event, until the stream ends or is cut.
 * @param {Response} response
 */
async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const piece = await reader?.read().catch(() => null);
    if (!piece || piece.done) return;
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) yield line.slice("data:".length).trim();
    }
  }
}
