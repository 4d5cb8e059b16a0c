// Reading the operator's files. Needs the capability `files=FOLDER`.

import { PIECE_BYTES, call, host, readAll } from "./host.js";

/**
 * The length of a file, in bytes.
 * @param {string} folder
 * @param {string} path
 */
export function size(folder, path) {
  return Number(call(host("files"), "size", folder, path));
}

/**
 * A file from `offset` to its end, or up to `most` bytes of it.
 * @param {string} folder
 * @param {string} path
 */
export function read(folder, path, offset = 0, most = Infinity) {
  return readAll((sofar) => {
    const wanted = Math.min(most - sofar, PIECE_BYTES);
    if (wanted <= 0) return new Uint8Array();
    return call(host("files"), "read", folder, path, BigInt(offset + sofar), wanted);
  });
}

/**
 * The names in a folder, sorted, with `/` after those of folders.
 * @param {string} folder
 * @returns {string[]}
 */
export function entries(folder, path = "") {
  return call(host("files"), "entries", folder, path);
}
