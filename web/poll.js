const INTERVAL_MILLISECONDS = 1000;

/**
 * Runs `task` every second while the page is visible and `wanted` holds, and never twice at once.
 * @param {() => boolean} wanted
 * @param {() => Promise<void>} task
 * @returns {() => void} Has it look again at once.
 */
export function poll(wanted, task) {
  let running = false;
  async function attempt() {
    if (running || document.hidden || !wanted()) return;
    running = true;
    await task().finally(() => (running = false));
  }
  setInterval(attempt, INTERVAL_MILLISECONDS);
  document.addEventListener("visibilitychange", attempt);
  attempt();
  return attempt;
}
