// Keeps the messages, and asks for each reply.

import { ApiError, messageOf } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { announce, copy } from "../ui/notices.js";
import { button, callout } from "../ui/parts.js";
import { asMessage, emptyReply, isEmpty, stream } from "./chat.js";
import { composer, userMessage } from "./composer.js";
import { replyTurn, resultsForm, resultsTurn, userTurn } from "./turns.js";

/**
 * @import { Json } from "../lib/types.js"
 * @import { Reply } from "./chat.js"
 * @import { Draft } from "./composer.js"
 * @import { Result } from "./turns.js"
 * @typedef {{ element: HTMLElement, messages: Json[] }} Turn
 *
 * @typedef {object} Surroundings
 * @property {() => string} model
 * @property {(messages: Json[]) => Json} fields
 * @property {() => boolean} isTraced
 * @property {(id: ?string) => void} onTraced
 * @property {() => void} showTrace
 */

/** Within this many pixels of its end, the transcript follows a reply. */
const NEAR_END = 60;

/** @param {Surroundings} around */
export function conversation(around) {
  /** @type {Turn[]} */
  let turns = [];
  /** @type {?AbortController} */
  let running = null;
  const list = h("div", { class: "turns" });
  const welcome = h(
    "div",
    { class: "welcome" },
    h("img", { src: "icon.svg", alt: "" }),
    h("h2", {}, "Talk to a model"),
    h(
      "p",
      {},
      "Each message goes through the same plugins as your applications’ requests, and its trace shows every step.",
    ),
  );
  const transcript = h(
    "section",
    { class: "transcript", "aria-label": "Conversation", tabindex: 0 },
    list,
    welcome,
  );
  const refusal = h("div", { role: "alert" });
  const writer = composer(sendDraft, () => running?.abort());
  addEventListener("keydown", ({ key }) => {
    if (key === "Escape" && transcript.isConnected && !document.querySelector("dialog"))
      running?.abort();
  });

  const scrollToEnd = () => transcript.scrollTo(0, transcript.scrollHeight);

  /** @param {() => void} change */
  function following(change) {
    const follows =
      transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < NEAR_END;
    change();
    if (follows) scrollToEnd();
  }

  /** @param {Turn[]} next */
  function setTurns(next) {
    for (const turn of turns) if (!next.includes(turn)) turn.element.remove();
    list.append(...next.filter((turn) => !turns.includes(turn)).map(({ element }) => element));
    turns = next;
    scrollToEnd();
  }

  /** @param {Draft} draft */
  async function sendDraft(draft) {
    const turn = { element: userTurn(draft), messages: [userMessage(draft)] };
    if (!(await ask([...turns, turn]))) writer.restore(draft);
  }

  /** @param {Result[]} results */
  function sendResults(results) {
    const messages = results.map(({ call, text }) => ({
      role: "tool",
      tool_call_id: call.id,
      content: text,
    }));
    ask([...turns, { element: resultsTurn(results), messages }]);
  }

  /**
   * Adds a reply to these turns. If the request is refused, the conversation is as it was.
   * @param {Turn[]} history
   * @returns {Promise<boolean>} Whether it was taken.
   */
  async function ask(history) {
    const [before, reply, isTraced] = [turns, emptyReply(), around.isTraced()];
    const { element, update, end } = replyTurn(reply, around.model());
    /** @type {Turn} */
    const turn = { element, messages: [] };
    const { signal } = (running = new AbortController());
    show(refusal);
    setTurns([...history, turn]);
    writer.setRunning(true);
    writer.focus();
    let problem = "";
    try {
      const fields = {
        model: around.model(),
        ...around.fields(history.flatMap(({ messages }) => messages)),
      };
      await stream(reply, fields, { isTraced, signal, onChange: () => following(update) });
    } catch (error) {
      if (!signal.aborted) problem = messageOf(error);
      if (error instanceof ApiError) reply.id ??= error.requestId;
    }
    running = null;
    writer.setRunning(false);
    // A new chat has begun meanwhile.
    if (!turns.includes(turn)) return true;

    const traceId = isTraced ? reply.id : null;
    if (problem && isEmpty(reply)) {
      setTurns(before);
      show(refusal, callout("bad", problem, traceId && traceButton(traceId)));
      return false;
    }
    around.onTraced(traceId);
    turn.messages = [asMessage(reply)];
    following(() => {
      end({ isStopped: signal.aborted, problem, actions: actions(reply, history, traceId) });
      if (reply.finish === "tool_calls") element.append(resultsForm(reply.calls, sendResults));
    });
    announce(signal.aborted ? "Stopped." : `Reply: ${reply.text || "a tool call"}`);
    return true;
  }

  /** @param {string} id */
  function traceButton(id) {
    const open = () => {
      around.onTraced(id);
      around.showTrace();
    };
    return button("Trace", open, { kind: "quiet small", icon: "trace" });
  }

  /**
   * @param {Reply} reply
   * @param {Turn[]} history
   * @param {?string} traceId
   */
  function actions(reply, history, traceId) {
    return [
      button("Copy", () => copy(reply.text), { kind: "quiet small", icon: "copy" }),
      button("Retry", () => void ask(history), { kind: "quiet small retry", icon: "again" }),
      traceId && traceButton(traceId),
    ];
  }

  function clear() {
    running?.abort();
    setTurns([]);
    show(refusal);
    around.onTraced(null);
    writer.focus();
  }

  return {
    elements: [transcript, h("div", { class: "dock" }, refusal, writer.element)],
    clear,
    scrollToEnd,
  };
}
