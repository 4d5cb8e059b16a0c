// Writes a conversation as lines of "role: text".

import { markup, text } from "sconce";

/** @import { Conversation, Model, Segment } from "sconce" */

/**
 * @param {Model} model
 * @param {Conversation} conversation
 * @returns {Segment[] | undefined} Undefined would leave this model to the next template.
 */
export function render(model, conversation) {
  const lines = conversation.messages.flatMap(({ role, parts }) => {
    // Whatever the client wrote is `text`. Only `markup` can become a marker's token.
    const said = parts.filter((part) => part.type === "text");
    return [text(role), markup(": "), ...said, markup("\n")];
  });
  return [...lines, markup("assistant:")];
}
