// Between the types of values.js and those of the bindings.

import { dump, load } from "./json.js";

/** @import { Conversation } from "./values.js" */

/** @type {Record<string, (val: any) => any>} */
const FROM_HOST = {
  text: (text) => ({ type: "text", text }),
  reasoning: (text) => ({ type: "reasoning", text }),
  markup: (text) => ({ type: "markup", text }),
  "tool-call-arguments": (text) => ({ type: "arguments", text }),
  tokens: (tokens) => ({ type: "tokens", tokens: Array.from(tokens) }),
  media: (id) => ({ type: "media", id }),
  marker: (marker) => ({ type: "marker", ...marker }),
  "tool-call": (call) => ({ type: "tool_call", ...call, extra: load(call.extra) }),
  other: (json) => ({ type: "other", value: load(json) }),
  delta: (delta) => fromHost(delta),
  score: (score) => ({ type: "score", ...score }),
  finished: (summary) => ({ type: "finished", ...summary, extra: load(summary.extra) }),
};

/** @type {Record<string, (value: any) => { tag: string, val: unknown }>} */
const TO_HOST = {
  text: ({ text }) => ({ tag: "text", val: string(text) }),
  reasoning: ({ text }) => ({ tag: "reasoning", val: string(text) }),
  markup: ({ text }) => ({ tag: "markup", val: string(text) }),
  arguments: ({ text }) => ({ tag: "tool-call-arguments", val: string(text) }),
  tokens: ({ tokens }) => ({ tag: "tokens", val: Uint32Array.from(tokens) }),
  media: ({ id }) => ({ tag: "media", val: id }),
  marker: ({ token, text }) => ({ tag: "marker", val: { token, text: string(text) } }),
  other: ({ value }) => ({ tag: "other", val: dump(value) }),
  tool_call: ({ id = "", name, arguments: json = "", extra = {} }) => ({
    tag: "tool-call",
    val: { id: string(id), name: string(name), arguments: string(json), extra: dump(extra) },
  }),
};

const CASES = {
  Part: ["text", "media", "reasoning", "tool_call", "other"],
  Segment: ["markup", "text", "tokens", "media"],
  Delta: ["text", "marker", "reasoning", "tool_call", "arguments", "other"],
};

/**
 * A part, a segment, a delta or an event.
 * @param {{ tag: string, val: unknown }} raw
 */
export function fromHost(raw) {
  return FROM_HOST[raw.tag](raw.val);
}

/**
 * @param {keyof typeof CASES} variant
 * @param {Iterable<any>} items
 */
export function toHost(variant, items) {
  return [...items].map((item) => {
    if (!CASES[variant].includes(item?.type)) {
      throw new TypeError(
        `expected a ${variant}, such as text(...), found ${item?.type ?? typeof item}`,
      );
    }
    return TO_HOST[item.type](item);
  });
}

/**
 * @param {{ messages: any[], tools: string[], variables: string }} raw
 * @returns {Required<Conversation>}
 */
export function conversationFromHost(raw) {
  const messages = raw.messages.map(({ role, parts, extra }) => ({
    role,
    parts: parts.map(fromHost),
    extra: load(extra),
  }));
  return { messages, tools: raw.tools.map(load), variables: load(raw.variables) };
}

/** @param {Conversation} conversation */
export function conversationToHost({ messages, tools = [], variables = {} }) {
  return {
    messages: messages.map(({ role, parts, extra = {} }) => ({
      role,
      parts: toHost("Part", parts),
      extra: dump(extra),
    })),
    tools: tools.map(dump),
    variables: dump(variables),
  };
}

/**
 * The bindings check a returned value too, but by then an exception can only be a trap.
 * @param {unknown} value
 */
function string(value) {
  if (typeof value !== "string") throw new TypeError(`expected a string, found ${typeof value}`);
  return value;
}
