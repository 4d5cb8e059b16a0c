// One generation, as its samplers and formatters see it. wit/decoding.wit says more of each.

import { Fields } from "./fields.js";
import { call } from "./host.js";
import { dump, load } from "./json.js";
import { Model } from "./model.js";

/** @import { Delta, Json } from "./values.js" */

/**
 * @callback Policy Changes the logits before each token is drawn, until it returns false.
 * @param {Logits} logits
 * @returns {boolean | void}
 */

/**
 * @typedef {object} Filter A formatter's state through one generation.
 * @property {(delta: Delta) => Iterable<Delta> | void} push Yields or returns what is settled.
 * @property {() => Iterable<Delta> | void} [finish] Yields or returns whatever was held back.
 */

/** @typedef {Iterable<[token: number, bias: number]>} Biases A Map, or a list of pairs. */

/** What the plugins of one generation share. It may be kept until the generation ends. */
export class Turn {
  /** @type {Model | undefined} */
  #model;

  /** @param {any} handle */
  constructor(handle) {
    this.handle = handle;
  }

  /** The model that is generating. */
  get model() {
    return (this.#model ??= new Model(this.handle.model()));
  }

  /** The API plugin's options, with what was set since. */
  options() {
    return new Fields(load(this.handle.options()));
  }

  /**
   * Sets an option for the plugins that begin later, and for the host.
   * @param {string} key
   * @param {unknown} value
   */
  setOption(key, value) {
    call(this.handle, "setOption", key, dump(value));
  }

  /** @returns {Json[]} The conversation's tools. */
  tools() {
    return this.handle.tools().map(load);
  }

  /** @returns {number} The length of the prompt, in tokens. */
  promptLength() {
    return this.handle.promptLength();
  }

  /**
   * The prompt's last tokens.
   * @param {number} count
   * @returns {number[]}
   */
  promptTail(count) {
    return Array.from(this.handle.promptTail(count));
  }

  /**
   * Ends the generation once the current call returns.
   * @param {string} reason
   */
  stop(reason) {
    this.handle.stop(reason);
  }
}

/** Stages that the host runs with no call to the plugin. It is usable only within `begin`. */
export class Plan {
  /** @param {any} handle */
  constructor(handle) {
    this.handle = handle;
  }

  /**
   * Adds to the logits of some tokens. `-Infinity` removes a token.
   * @param {Biases} biases
   */
  bias(biases) {
    call(this.handle, "bias", [...biases]);
  }

  /**
   * Scales down the logits of the last `window` tokens of prompt and reply, or of all.
   * @param {number} factor
   * @param {number} [window]
   */
  repetitionPenalty(factor, window) {
    call(this.handle, "repetitionPenalty", factor, window);
  }

  /**
   * Lowers a drawn token's logit by `presence`, and by `frequency` for each time.
   * @param {number} frequency
   * @param {number} presence
   */
  frequencyPenalty(frequency, presence) {
    call(this.handle, "frequencyPenalty", frequency, presence);
  }

  /**
   * Divides the logits. Zero keeps only the likeliest token.
   * @param {number} value
   */
  temperature(value) {
    call(this.handle, "temperature", value);
  }

  /**
   * Keeps the likeliest tokens.
   * @param {number} count
   */
  topK(count) {
    call(this.handle, "topK", count);
  }

  /**
   * Keeps the fewest likeliest tokens whose probabilities add up to `mass`.
   * @param {number} mass
   */
  topP(mass) {
    call(this.handle, "topP", mass);
  }

  /**
   * Keeps the tokens that are at least `ratio` times as probable as the likeliest.
   * @param {number} ratio
   */
  minP(ratio) {
    call(this.handle, "minP", ratio);
  }

  /** Calls the policy at this point among the stages, and not after this plugin's last. */
  stepByStep() {
    call(this.handle, "stepByStep");
  }

  /** Calls the policy after the stages of every sampler. */
  stepByStepLast() {
    call(this.handle, "stepByStepLast");
  }

  /**
   * Fixes the generation's randomness.
   * @param {number | bigint} value
   */
  seed(value) {
    this.handle.seed(BigInt.asUintN(64, BigInt(value)));
  }
}

/** One position's logits. They are usable only within the call that is given them. */
export class Logits {
  /** @param {any} handle */
  constructor(handle) {
    this.handle = handle;
  }

  /** @returns {number[]} The tokens drawn since the policy's last call. */
  accepted() {
    return Array.from(this.handle.accepted());
  }

  /**
   * Up to `count` of the remaining tokens with their logits, likeliest first.
   * @param {number} count
   * @returns {[token: number, logit: number][]}
   */
  top(count) {
    return this.handle.top(count);
  }

  /**
   * The logits of some tokens.
   * @param {Iterable<number>} tokens
   * @returns {Float32Array}
   */
  get(tokens) {
    return call(this.handle, "get", Uint32Array.from(tokens));
  }

  /** @returns {Float32Array} Every logit, by token. Far slower than `top`. */
  all() {
    return this.handle.all();
  }

  /** @returns {number} Subtract this from a logit to get its log-probability. */
  logSumExp() {
    return this.handle.logSumExp();
  }

  /**
   * Adds to the logits of some tokens. It fails if no token would remain.
   * @param {Biases} biases
   */
  bias(biases) {
    call(this.handle, "bias", [...biases]);
  }

  /**
   * Removes every other token. It fails if no token would remain.
   * @param {Iterable<number>} tokens
   */
  keep(tokens) {
    call(this.handle, "keep", Uint32Array.from(tokens));
  }

  /**
   * Keeps the tokens that are at least `ratio` times as probable as the likeliest.
   * @param {number} ratio
   */
  minP(ratio) {
    call(this.handle, "minP", ratio);
  }

  /** @returns {number} A number in [0, 1) that follows the request's seed. */
  random() {
    return this.handle.random();
  }
}
