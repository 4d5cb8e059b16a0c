// Numbers and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const MOMENT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
  hourCycle: "h23",
});
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {number} value */
export const whole = (value) => WHOLE.format(value);

/** @param {number} value */
export const brief = (value) => BRIEF.format(value);

/** @param {number} share From 0 to 1. */
export const percent = (share) => `${brief(Math.round(share * 1000) / 10)}%`;

/** @param {string} time */
export const moment = (time) => MOMENT.format(new Date(time));

/** @param {string | number} time */
export const clock = (time) => CLOCK.format(new Date(time));

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  return ms < 999.5 ? `${brief(Math.round(ms * 100) / 100)} ms` : `${brief(ms / 1000)} s`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${value < 100 ? brief(value) : whole(value)} ${units[power]}`;
}
