// How full each store is.

import { find, make } from "../dom.js";
import { bytes, count, percent } from "../format.js";

/**
 * @param {string} name
 * @param {string} colour
 * @param {number} share
 * @param {string} text
 */
function gauge(name, colour, share, text) {
  const fill = make("div");
  fill.style.width = percent(Math.min(1, share));
  const bar = make("div", { class: "bar" }, fill);
  return make("div", { class: `gauge ${colour}` }, make("b", {}, name), make("span", {}, text), bar);
}

/**
 * @param {string} name
 * @param {{bytes: number, limit_bytes: number}} memory
 * @param {number} partBytes
 * @param {string} partName
 */
function memoryGauge(name, memory, partBytes, partName) {
  const part = partBytes > 0 ? ` · ${bytes(partBytes)} ${partName}` : "";
  const text = `${bytes(memory.bytes)} of ${bytes(memory.limit_bytes)}${part}`;
  return gauge(name, name.toLowerCase(), memory.bytes / memory.limit_bytes, text);
}

/** @type {(name: string, used: number, limit: number, unit: string) => HTMLElement} */
const countGauge = (name, used, limit, unit) =>
  gauge(name, "accent", used / limit, `${count(used)} of ${count(limit)} ${unit}`);

/** @param {import("../server.js").Figures} figures */
export function showGauges({ device, gpu, ram, pages, requests, tokens }) {
  const gauges = [];
  if (gpu) gauges.push(memoryGauge("GPU", gpu, gpu.expert_bytes, "experts"));
  if (ram.limit_bytes > 0) gauges.push(memoryGauge("RAM", ram, ram.prefix_cache_bytes, "prompts"));
  if (pages.limit > 0) gauges.push(countGauge("Context", pages.busy, pages.limit, "pages"));
  gauges.push(countGauge("Requests", requests.in_hand, requests.limit, "places"));
  if (tokens.drafted > 0) gauges.push(countGauge("Drafts", tokens.accepted, tokens.drafted, "accepted"));
  find("gauges", HTMLElement).replaceChildren(...gauges);
  find("device", HTMLElement).textContent = device;
}
