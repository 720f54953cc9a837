// The monitor. It draws, and asks for the experts, only while it is on the screen.

import { get } from "../api.js";
import { find } from "../dom.js";
import { bytes, count, figure, percent } from "../format.js";
import { poll } from "../poll.js";
import { rate } from "../server.js";
import { ExpertMap } from "./expert_map.js";
import { showGauges } from "./gauges.js";
import { Plot } from "./plot.js";

/** @typedef {import("../server.js").Figures} Figures */

/** @type {(total: (figures: Figures) => number) => import("./plot.js").Measure} */
const rateOf = (total) => (now, before) => rate(now, before, total);

/**
 * The share of a cache's lookups that succeeded between two readings.
 * @param {(figures: Figures) => [found: number, wanted: number] | null | undefined} counts
 * @returns {import("./plot.js").Measure}
 */
function shareOf(counts) {
  return (now, before) => {
    const [late, early] = [counts(now), counts(before)];
    return late && early ? (late[0] - early[0]) / (late[1] - early[1]) : undefined;
  };
}

const expertsOnGpu = shareOf(({ expert_cache: c }) => c && [c.hits, c.hits + c.on_cpu + c.over_link]);
const expertsInRam = shareOf(({ expert_store: s }) => s && [s.hits, s.hits + s.misses]);
const contextOnGpu = shareOf(({ kv_cache: c }) => c && [c.found, c.wanted]);

/** @type {import("./plot.js").Design[]} */
const DESIGNS = [
  {
    title: "Replies",
    format: figure,
    leastTop: 10,
    series: [{ name: "tokens/s", colour: "accent", measure: rateOf(({ tokens }) => tokens.reply) }],
  },
  {
    title: "Prompts",
    format: figure,
    leastTop: 10,
    series: [{ name: "tokens/s", colour: "accent", measure: rateOf(({ tokens }) => tokens.prompt) }],
  },
  {
    title: "Queue",
    format: count,
    leastTop: 4,
    series: [
      { name: "running", colour: "accent", measure: ({ requests }) => requests.running },
      { name: "waiting", colour: "fault", measure: ({ requests }) => requests.waiting },
    ],
  },
  {
    title: "Memory",
    format: bytes,
    leastTop: 2 ** 28,
    series: [
      { name: "GPU", colour: "gpu", measure: ({ gpu }) => gpu?.bytes },
      { name: "RAM", colour: "ram", measure: ({ ram }) => ram.bytes },
    ],
  },
  {
    title: "Cache hits",
    format: percent,
    leastTop: 1,
    series: [
      { name: "on GPU", colour: "gpu", measure: expertsOnGpu },
      { name: "in RAM", colour: "ram", measure: expertsInRam },
      { name: "context", colour: "accent", measure: contextOnGpu },
    ],
  },
  {
    title: "Disk",
    format: bytes,
    leastTop: 2 ** 24,
    series: [{ name: "read a second", colour: "disk", measure: rateOf(({ disk }) => disk.read_bytes) }],
  },
];

/**
 * @param {import("../server.js").Server} server
 * @param {import("../layout.js").Layout} layout
 */
export function startMonitor(server, layout) {
  const plots = DESIGNS.map((design) => new Plot(design));
  find("plots", HTMLElement).append(...plots.map((plot) => plot.element));
  const map = new ExpertMap();

  async function readExperts() {
    // The header reports a server that has gone.
    const census = await get("monitor/experts").catch(() => undefined);
    if (census) map.take(census.layers);
  }
  layout.changed.listen(poll(() => layout.showsMonitor && server.state === "up", readExperts));

  function show() {
    const latest = server.readings.at(-1);
    find("monitor", HTMLElement).classList.toggle("stale", server.state !== "up");
    if (!layout.showsMonitor || !latest) return;
    for (const plot of plots) plot.show(server.readings);
    showGauges(latest);
  }
  server.changed.listen(show);
  layout.changed.listen(show);
}
