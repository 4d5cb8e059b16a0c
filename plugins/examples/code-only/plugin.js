// With the option `code_only`, the answer is what its first fenced code block holds, so it can go
// straight into a file or a pipe. The model stops at the closing fence, and writes no explanation.
// An answer with no code block is passed on whole. Fences are as in CommonMark, at any indent.

import { text } from "sconce";

/** @import { Delta, Filter, Turn } from "sconce" */

const FENCE = /^( *)(`{3,}|~{3,})([^]*)/;

/**
 * @param {Turn} turn
 * @returns {Filter | undefined}
 */
export function begin(turn) {
  return turn.options().get("code_only", "boolean") ? new CodeOnly(turn) : undefined;
}

class CodeOnly {
  /** The line so far. Only a whole one can be told from a fence. */
  line = "";
  /** What came before any fence. */
  prose = "";
  /** @type {{ indent: number, fence: string } | undefined} */
  opening;
  isClosed = false;

  /** @param {Turn} turn */
  constructor(turn) {
    this.turn = turn;
  }

  /** @param {Delta} delta */
  *push(delta) {
    if (delta.type !== "text") {
      yield delta;
      return;
    }
    const [first, ...later] = delta.text.split("\n");
    this.line += first;
    for (const next of later) {
      yield* this.take(`${this.line}\n`);
      this.line = next;
    }
  }

  *finish() {
    yield* this.take(this.line);
    if (!this.opening && this.prose) yield text(this.prose);
  }

  /** @param {string} line */
  *take(line) {
    if (this.isClosed || !line) return;
    const [, indent, fence, rest] = FENCE.exec(line) ?? [];
    if (!this.opening) {
      // Further backticks make it code within a line.
      const opens = fence && !(fence[0] === "`" && rest.includes("`"));
      if (opens) this.opening = { indent: indent.length, fence };
      else this.prose += line;
    } else if (
      fence?.startsWith(this.opening.fence) &&
      indent.length < this.opening.indent + 4 &&
      !rest.trim()
    ) {
      this.isClosed = true;
      this.turn.stop("end");
    } else {
      yield text(line.slice(Math.min(line.search(/[^ ]|$/), this.opening.indent)));
    }
  }
}
