import { toHost } from "./convert.js";
import { call } from "./host.js";
import { load } from "./json.js";

/** @import { Json, Segment } from "./values.js" */

/** A loaded model's description and its tokenizer. */
export class Model {
  /** @type {Json | undefined} */
  #description;

  /** @param {any} handle */
  constructor(handle) {
    this.handle = handle;
  }

  /** Its `name`, `context_length`, `special_tokens` and so on. */
  get description() {
    return (this.#description ??= load(this.handle.describe()));
  }

  /**
   * The source of a template that came with it.
   * @param {string} [name]
   * @returns {string | undefined}
   */
  chatTemplate(name) {
    return this.handle.chatTemplate(name);
  }

  /** @returns {{ token: number, text: string }[]} Every marker in the vocabulary, by rising id. */
  markers() {
    return this.handle.markers();
  }

  /**
   * The tokens of a prompt. Nothing is added at either end.
   * @param {Iterable<Segment>} prompt
   * @returns {number[]}
   */
  tokenize(prompt) {
    return Array.from(call(this.handle, "tokenize", toHost("Segment", prompt)));
  }

  /**
   * The text of some tokens, with markers spelled out.
   * @param {Iterable<number>} tokens
   * @returns {string}
   */
  detokenize(tokens) {
    return call(this.handle, "detokenize", Uint32Array.from(tokens));
  }

  /**
   * The bytes that each token adds to a text. They may be part of a character.
   * @param {Iterable<number>} tokens
   * @returns {Uint8Array[]}
   */
  tokenBytes(tokens) {
    return call(this.handle, "tokenBytes", Uint32Array.from(tokens));
  }
}
