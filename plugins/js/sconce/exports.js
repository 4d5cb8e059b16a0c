// An object for each interface that a plugin may export. build.js writes the module that uses it.

import "./globals.js";

import { log } from "./context.js";
import { conversationFromHost, fromHost, toHost } from "./convert.js";
import { Logits, Plan, Turn } from "./decoding.js";
import { PluginError } from "./errors.js";
import { bytes, errorFrom, state } from "./host.js";
import { Request, Response } from "./http.js";
import { dump } from "./json.js";
import { Model } from "./model.js";
import { placeAt } from "./places.js";
import { ROUTES, dispatch, normalized } from "./routes.js";

/** @type {Record<string, string>} */
const NEEDS = {
  template: "render(model, conversation)",
  sampler: "begin(turn, plan)",
  formatter: "begin(turn)",
};

/**
 * @param {any} plugin What plugin.js exports.
 * @param {{ kind: string, routes: string[], hasJobs: boolean }} manifest
 * @param {Record<string, any>} imports
 */
export function exportsOf(plugin, manifest, imports) {
  compare(plugin, manifest);

  /**
   * For a function whose result may be an error.
   * @template T
   * @param {() => T} work
   */
  async function guarded(work) {
    state.imports = imports;
    try {
      return await work();
    } catch (thrown) {
      const { status, code, message, extra } = reported(thrown);
      throw { payload: { status, code, message, extra: dump(extra) } };
    }
  }

  /** The state of a sampler or a formatter. Each call lends it a new handle to the turn. */
  class Stateful {
    /** @param {Turn} turn @param {any} own */
    constructor(turn, own) {
      this.turn = turn;
      this.own = own;
    }
  }

  class Policy extends Stateful {
    /** @param {unknown} turn @param {unknown} logits */
    adjust(turn, logits) {
      this.turn.handle = turn;
      return guarded(async () => (await this.own(new Logits(logits))) !== false);
    }
  }

  class Filter extends Stateful {
    /** @param {unknown} turn @param {any[]} deltas */
    push(turn, deltas) {
      this.turn.handle = turn;
      return guarded(async () => {
        /** @type {any[]} */
        const settled = [];
        for (const delta of deltas) await gather(settled, this.own.push(fromHost(delta)));
        return toHost("Delta", settled);
      });
    }

    /** @param {unknown} turn */
    finish(turn) {
      this.turn.handle = turn;
      return guarded(async () => toHost("Delta", await gather([], this.own.finish?.())));
    }
  }

  /** @param {typeof Stateful} Kind @param {Turn} turn @param {...Plan} rest */
  function begin(Kind, turn, ...rest) {
    return guarded(async () => {
      const own = await plugin.begin(turn, ...rest);
      return own ? new Kind(turn, own) : undefined;
    });
  }

  /** @type {Record<string, Record<string, ((...values: any[]) => unknown) | typeof Stateful>>} */
  const interfaces = {
    handler: {
      handle(request, response) {
        state.imports = imports;
        return handle(plugin, new Request(request), new Response(response));
      },
      fail(request, error, response) {
        state.imports = imports;
        return word(plugin, new Request(request), errorFrom(error), new Response(response));
      },
    },
    renderer: {
      render: (model, conversation) =>
        guarded(async () => {
          const prompt = await plugin.render(new Model(model), conversationFromHost(conversation));
          return prompt ? toHost("Segment", prompt) : undefined;
        }),
    },
    policies: { Policy, begin: (turn, plan) => begin(Policy, new Turn(turn), new Plan(plan)) },
    filters: { Filter, begin: (turn) => begin(Filter, new Turn(turn)) },
    worker: { run: (id, input) => guarded(async () => bytes(await plugin.runJob(id, input))) },
  };
  return interfaces;
}

/**
 * @param {any} plugin
 * @param {Parameters<typeof exportsOf>[1]} manifest
 */
function compare(plugin, { kind, routes, hasJobs }) {
  for (const needed of [NEEDS[kind], hasJobs && "runJob(id, input)"]) {
    if (needed && typeof plugin[needed.split("(")[0]] !== "function") {
      throw new Error(`plugin.js must export \`${needed}\``);
    }
  }
  const [listed, served] = [routes.map(normalized), ROUTES.map((route) => route.written)];
  const unserved = listed.find((route) => !served.includes(route));
  if (unserved)
    throw new Error(`plugin.json has the route \`${unserved}\`, but no \`route\` serves it`);
  const unlisted = served.find((route) => !listed.includes(route));
  if (unlisted) throw new Error(`add \`${unlisted}\` to the \`routes\` in plugin.json`);
}

/** @param {any} plugin @param {Request} request @param {Response} response */
async function handle(plugin, request, response) {
  try {
    await dispatch(request, response);
  } catch (thrown) {
    const error = reported(thrown);
    // Only the host knows whether a keep-alive has gone out, and `start` is how to ask.
    if (succeeds(() => response.start(500))) return word(plugin, request, error, response);
    const { failure } = response;
    if (error === thrown && failure) return void succeeds(() => response.finish(failure(error)));
    if (error === thrown) log("warn", `the client was not told of a failure: ${error.code}`);
    // Only a trap tells the host, and so the client, that the body is not whole.
    throw "the reply was cut short";
  }
}

/** @param {any} plugin @param {Request} request @param {PluginError} error @param {Response} response */
async function word(plugin, request, error, response) {
  try {
    const body = plugin.fail ? await plugin.fail(request, error, response) : error;
    if (body !== undefined) response.error(error, body);
  } catch (thrown) {
    log("error", describe(thrown));
    throw "`fail` failed";
  }
}

/**
 * Adds what a function returns or yields, whether or not it is async.
 * @param {any[]} list
 * @param {any} given
 */
async function gather(list, given) {
  const items = (await given) ?? [];
  if (items[Symbol.asyncIterator]) for await (const item of items) list.push(item);
  else for (const item of items) list.push(item);
  return list;
}

/** @param {() => void} work */
function succeeds(work) {
  try {
    work();
    return true;
  } catch {
    return false;
  }
}

/**
 * What the client is told. An exception's own message may hold secrets, so it is only logged.
 * @param {unknown} thrown
 */
function reported(thrown) {
  if (thrown instanceof PluginError) return thrown;
  log("error", describe(thrown));
  return PluginError.internal("a plugin threw an exception; its log has the cause");
}

/**
 * The message, and then the places in the author's code and its packages, innermost first.
 * @param {any} thrown
 */
function describe(thrown) {
  // build.js adds them, as text, which costs nothing until there is an exception.
  const places = JSON.parse(/** @type {any} */ (globalThis).sconcePlaces);
  const frames = String(thrown?.stack).matchAll(/^(?:.*\*)?(.*)@.*bundle\.js:(\d+):(\d+)$/gm);
  const lines = [...frames].flatMap(([, name, line, column]) => {
    const place = placeAt(places, line, column);
    return place ? [`  at ${place}${/^[\w$#]+$/.test(name) ? ` in ${name}` : ""}`] : [];
  });
  return [String(thrown).slice(0, 2000), ...lines.slice(0, 20)].join("\n");
}
