// From the bundle back to the author's code, for build.js and for a running plugin's exceptions.

/**
 * For each line of the bundle, which may join several of the author's: each column at which another
 * place begins, with that place. A place is `FILE:LINE`, or empty in our own code.
 * @typedef {[number, string][][]} Places
 */

/**
 * The line and the column count from 1, as in a stack trace.
 * @param {Places} places
 * @param {string} line
 * @param {string} column
 */
export function placeAt(places, line, column) {
  const starts = places[+line - 1] ?? [];
  return (starts.findLast(([start]) => start < +column) ?? starts[0])?.[1] ?? "";
}
