// The values that pass between plugins. wit/types.wit says more of each.

/** @typedef {Record<string, any>} Json */

/** @typedef {{ type: "text", text: string }} Text What was said. It never becomes a marker. */
/** @typedef {{ type: "reasoning", text: string }} Reasoning What the model thinks. */
/** @typedef {{ type: "markup", text: string }} Markup A template's own text, with markers. */
/** @typedef {{ type: "tokens", tokens: number[] }} Tokens Tokens of a prompt, as they are. */
/** @typedef {{ type: "media", id: number }} Media An image from `inference.attach`. */
/** @typedef {{ type: "marker", token: number, text: string }} Marker A token of the model's syntax. */
/** @typedef {{ type: "arguments", text: string }} Arguments Part of the last call's arguments. */
/** @typedef {{ type: "other", value: Json }} Other A further kind. Pass on those you do not know. */

/**
 * @typedef {object} ToolCall
 * @property {"tool_call"} type
 * @property {string} name
 * @property {string} [arguments] JSON text. In a reply it follows as `Arguments`.
 * @property {string} [id]
 * @property {Json} [extra]
 */

/**
 * @typedef {object} Score How likely the model found a token.
 * @property {"score"} type
 * @property {number} position
 * @property {number} token
 * @property {Uint8Array} bytes
 * @property {number} [logprob]
 * @property {{ token: number, bytes: Uint8Array, logprob: number }[]} top
 */

/**
 * @typedef {object} Finished A generation's last event.
 * @property {"finished"} type
 * @property {string} reason `end`, `length`, `stop`, or a plugin's own.
 * @property {number} promptTokens
 * @property {number} cachedTokens
 * @property {number} outputTokens
 * @property {Json} extra
 */

/** @typedef {Text | Media | Reasoning | ToolCall | Other} Part */
/** @typedef {Markup | Text | Tokens | Media} Segment */
/** @typedef {Text | Marker | Reasoning | ToolCall | Arguments | Other} Delta */
/** @typedef {Delta | Score | Finished} Event */

/**
 * @typedef {object} Message One turn of a conversation.
 * @property {string} role
 * @property {Part[]} parts
 * @property {Json} [extra] It may have `name` and `tool_call_id`.
 */

/**
 * @typedef {object} Conversation What a template turns into a prompt.
 * @property {Message[]} messages
 * @property {Json[]} [tools] Each has `name`, `description` and `parameters`.
 * @property {Json} [variables]
 */

/**
 * A user's or the model's text, for a message, a prompt or a reply.
 * @param {string} text
 * @returns {Text}
 */
export function text(text) {
  return { type: "text", text };
}

/**
 * A template's own text, in which markers become their tokens. Never put a user's in it.
 * @param {string} text
 * @returns {Markup}
 */
export function markup(text) {
  return { type: "markup", text };
}
