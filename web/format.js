// Figures for people.

/** @param {number} value */
export function count(value) {
  return Math.round(value).toLocaleString("en");
}

/**
 * With a decimal place only where it matters.
 * @param {number} value
 */
export function figure(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function bytes(value) {
  return value < 2 ** 30 ? `${figure(value / 2 ** 20)} MiB` : `${figure(value / 2 ** 30)} GiB`;
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${count(1000 * seconds)} ms`;
  const whole = Math.round(seconds);
  return whole < 60 ? `${figure(seconds)} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

/** @param {unknown} error */
export function reasonOf(error) {
  return error instanceof Error ? error.message || error.name : String(error);
}
