// Running models. Only an API plugin may.

import { conversationToHost, fromHost, toHost } from "./convert.js";
import { PluginError } from "./errors.js";
import { bytes, call, host, release } from "./host.js";
import { dump, load } from "./json.js";
import { Model } from "./model.js";

/** @import { Conversation, Event, Json, Media, Segment } from "./values.js" */

/** A reply in the making. It runs from the moment it is made. Iterate over it for its events. */
export class Generation {
  /** @param {any} handle It is undefined once the generation has ended. */
  constructor(handle) {
    this.handle = handle;
  }

  /** @returns {Event[]} At least one event, after waiting for it; or none, after the last. */
  next() {
    if (!this.handle) return [];
    let goesOn = false;
    try {
      const events = call(this.handle, "next").map(fromHost);
      goesOn = events.length > 0 && events.at(-1).type !== "finished";
      return events;
    } finally {
      if (!goesOn) this.cancel();
    }
  }

  /** Leaving the loop early cancels the generation. */
  *[Symbol.iterator]() {
    try {
      while (this.handle) yield* this.next();
    } finally {
      this.cancel();
    }
  }

  /** Waits for the whole answer. */
  text() {
    return Array.from(this, (event) => (event.type === "text" ? event.text : "")).join("");
  }

  /** Stops it. The end of the request does so too. */
  cancel() {
    if (this.handle) release(this.handle);
    this.handle = undefined;
  }
}

/** @returns {Json[]} The description of every model that this tenant may use, the default first. */
export function models() {
  return host("inference").models().map(load);
}

/**
 * Finds a model by name or alias. With no name, it is the default one.
 * @param {string} [name]
 */
export function open(name) {
  return new Model(call(host("inference"), "open", name));
}

/**
 * Answers a conversation through the template, the samplers and the formatters.
 * @param {Model} model
 * @param {Conversation} conversation
 * @param {Json} options
 */
export function chat(model, conversation, options = {}) {
  const raw = conversationToHost(conversation);
  return new Generation(call(host("inference"), "chat", model.handle, raw, dump(options)));
}

/**
 * Continues a prompt, with no template and no formatters.
 * @param {Model} model
 * @param {Iterable<Segment>} prompt
 * @param {Json} options
 */
export function complete(model, prompt, options = {}) {
  const raw = toHost("Segment", prompt);
  return new Generation(call(host("inference"), "complete", model.handle, raw, dump(options)));
}

/**
 * Runs the model's template alone, for counting or showing a prompt.
 * @param {Model} model
 * @param {Conversation} conversation
 * @returns {Segment[]}
 */
export function render(model, conversation) {
  return call(host("inference"), "render", model.handle, conversationToHost(conversation)).map(
    fromHost,
  );
}

/**
 * The events of several generations as they come, each with its generation's index.
 * @param {Generation[]} generations
 * @returns {Generator<[number, Event]>}
 */
export function* interleave(generations) {
  for (;;) {
    const running = generations.filter((one) => one.handle);
    const ready = running[host("inference").ready(running.map((one) => one.handle))];
    if (!ready) return;
    for (const event of ready.next()) yield [generations.indexOf(ready), event];
  }
}

/**
 * Gives the host an image, for a conversation or a prompt of this request.
 * @param {Uint8Array} image
 * @returns {Media}
 */
export function attach(image) {
  return { type: "media", id: call(host("inference"), "attach", bytes(image)) };
}

/**
 * As `attach`, from a `data:` URL, or from a host that the operator lists for images.
 * @param {string} url
 * @returns {Media}
 */
export function attachUrl(url) {
  const start = /^data:[^,]*;base64,/.exec(url.slice(0, 256));
  if (!start) return { type: "media", id: call(host("inference"), "attachUrl", url) };
  // Bytes cross to the host far faster than a string does.
  const base64 = url.slice(start[0].length).replaceAll("-", "+").replaceAll("_", "/");
  let image;
  try {
    image = /** @type {any} */ (Uint8Array).fromBase64(base64);
  } catch {
    throw PluginError.invalid("an image is not valid base64");
  }
  return attach(image);
}

/**
 * For each input, its vector and the number of tokens read.
 * @param {Model} model
 * @param {Iterable<Segment>[]} inputs
 * @param {Json} options
 * @returns {{ values: number[], tokens: number }[]}
 */
export function embed(model, inputs, options = {}) {
  const prompts = inputs.map((prompt) => toHost("Segment", prompt));
  /** @type {{ values: Float32Array, tokens: number }[]} */
  const made = call(host("inference"), "embed", model.handle, prompts, dump(options));
  return made.map(({ values, tokens }) => ({ values: Array.from(values), tokens }));
}

/**
 * For each document, how well it answers the query, and the number of tokens read.
 * @param {Model} model
 * @param {string} query
 * @param {string[]} documents
 * @param {Json} options
 * @returns {{ logit: number, tokens: number }[]}
 */
export function rank(model, query, documents, options = {}) {
  return call(host("inference"), "rank", model.handle, query, documents, dump(options));
}
