// How much each expert has been used of late.

/**
 * @typedef {{places: string, uses: number[]}} LayerCensus As /monitor/experts gives it.
 * @typedef {LayerCensus & {recent: number[]}} Layer
 */

/** What is left of the recent uses after a reading in which a layer worked. At rest the picture stays. */
const FADE = 0.85;

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/**
 * @param {LayerCensus} census
 * @param {Layer | undefined} before
 * @returns {Layer}
 */
export function withRecentUses(census, before) {
  const { uses } = census;
  if (before?.uses.length === uses.length) {
    // The counts wrap at 2^32. One that has fallen belongs to a server that has started again.
    const added = uses.map((count, expert) => (count - before.uses[expert]) | 0);
    if (added.every((count) => count >= 0)) {
      const fade = sum(added) > 0 ? FADE : 1;
      return { ...census, recent: added.map((count, expert) => count + fade * before.recent[expert]) };
    }
  }
  // All that came before counts as one use of each expert at most, so the present soon shows through.
  const scale = Math.min(1, uses.length / sum(uses));
  return { ...census, recent: uses.map((count) => count * scale) };
}

/**
 * From 0 to 1, for an expert that is used `ratio` times as much as the mean of its layer.
 * @param {number} ratio
 */
export function heatOf(ratio) {
  return ratio ** 2 / (ratio ** 2 + 2);
}
