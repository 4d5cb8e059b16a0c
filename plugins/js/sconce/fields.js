import { PluginError } from "./errors.js";
import { bytes } from "./host.js";
import { fromClient } from "./json.js";

/**
 * @typedef {object} Kinds What each name of a kind gives.
 * @property {string} string
 * @property {boolean} boolean
 * @property {number} integer
 * @property {number} number
 * @property {any[]} list
 * @property {Record<string, any>} object
 */

/** @type {Record<keyof Kinds, [string, (value: unknown) => boolean]>} */
const KINDS = {
  string: ["a string", (value) => typeof value === "string"],
  boolean: ["true or false", (value) => typeof value === "boolean"],
  integer: ["an integer", Number.isInteger],
  number: ["a number", Number.isFinite],
  list: ["a list", Array.isArray],
  object: ["an object", (value) => typeof value === "object" && !!value && !Array.isArray(value)],
};

/**
 * Reads the keys of a JSON object: a body, options or settings. `null` counts as absent, and a value
 * of the wrong type is a 400 that gives the whole path to it, such as `messages[2].role`.
 */
export class Fields {
  #path;
  #blame;

  /**
   * @param {Record<string, any>} values
   * @param {string} path
   * @param {(message: string, param: string) => PluginError} blame
   */
  constructor(
    values,
    path = "",
    blame = (message, param) => PluginError.invalid(message, { param }),
  ) {
    this.values = values;
    this.#path = path;
    this.#blame = blame;
  }

  /**
   * Reads JSON that may be faulty, which errors call `what`. It must be an object.
   * @param {Uint8Array | string} text
   */
  static parse(text, what = "the text") {
    return new Fields(fromClient(bytes(text), what));
  }

  /** @param {string} key */
  has(key) {
    return Object.hasOwn(this.values, key) && this.values[key] != null;
  }

  /**
   * The value of a key, if it has one.
   * @template {keyof Kinds} K
   * @param {string} key
   * @param {K} kind
   * @param {[number, number]} [within] A number's lowest and highest.
   * @returns {Kinds[K] | undefined}
   */
  get(key, kind, within) {
    if (!this.has(key)) return undefined;
    const value = this.#checked(key, this.values[key], kind);
    if (within && !(within[0] <= value && value <= within[1])) {
      throw this.error(key, `must be from ${within[0]} to ${within[1]}, but is ${value}`);
    }
    return value;
  }

  /**
   * As `get`, for a key that must be there.
   * @template {keyof Kinds} K
   * @param {string} key
   * @param {K} kind
   * @param {[number, number]} [within]
   * @returns {Kinds[K]}
   */
  require(key, kind, within) {
    const value = this.get(key, kind, within);
    if (value === undefined) throw this.error(key, "is required");
    return value;
  }

  /**
   * A list of strings, or one string by itself. It is empty if the key is absent.
   * @param {string} key
   * @returns {string[]}
   */
  strings(key) {
    if (typeof this.values[key] === "string") return [this.values[key]];
    const items = this.get(key, "list") ?? [];
    return items.map((item, index) => this.#checked(`${key}[${index}]`, item, "string"));
  }

  /**
   * An object. It is empty if the key is absent.
   * @param {string} key
   */
  object(key) {
    return new Fields(this.get(key, "object") ?? {}, this.#name(key), this.#blame);
  }

  /**
   * A list of objects. It is empty if the key is absent.
   * @param {string} key
   */
  objects(key) {
    return (this.get(key, "list") ?? []).map((item, index) => {
      const at = `${key}[${index}]`;
      return new Fields(this.#checked(at, item, "object"), this.#name(at), this.#blame);
    });
  }

  /**
   * A copy without nulls and these keys. Name a protocol's fields, and the options are left.
   * @param {...string} keys
   */
  without(...keys) {
    const pairs = Object.entries(this.values);
    return Object.fromEntries(
      pairs.filter(([key, value]) => value !== null && !keys.includes(key)),
    );
  }

  /**
   * A 400 about a key. The message is its path followed by `complaint`.
   * @param {string} key
   * @param {string} complaint
   */
  error(key, complaint) {
    return this.#blame(`\`${this.#name(key)}\` ${complaint}`, this.#name(key));
  }

  /** @param {string} key */
  #name(key) {
    return this.#path ? `${this.#path}.${key}` : key;
  }

  /**
   * @param {string} key
   * @param {any} value
   * @param {keyof Kinds} kind
   */
  #checked(key, value, kind) {
    const [expected, fits] = KINDS[kind];
    if (fits(value)) return value;
    // A string may be a user's text, and errors reach logs.
    const found = [KINDS.string, KINDS.list, KINDS.object].find(([, is]) => is(value));
    throw this.error(key, `must be ${expected}, but is ${found?.[0] ?? value}`);
  }
}
