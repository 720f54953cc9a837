// A card with some figures' latest values, and their course.

import { draw, make } from "../dom.js";
import { SPAN_SECONDS } from "../server.js";

/** @typedef {import("../server.js").Figures} Figures */

/**
 * NaN for a gap, and undefined if the server has no such thing.
 * @typedef {(now: Figures, before: Figures) => number | undefined} Measure
 */

/**
 * @typedef {object} Design
 * @property {string} title
 * @property {(value: number) => string} format
 * @property {number} leastTop The scale ends at this, doubled as often as the values need.
 * @property {{name: string, colour: string, measure: Measure}[]} series
 */

const HEIGHT = 100;
/** A page that has just opened has little to show, and spreads that out. */
const LEAST_SPAN_SECONDS = 30;

/**
 * A line through the points, broken at their gaps, and the area under it.
 * @param {number[]} xs
 * @param {number[]} ys
 * @param {string} colour
 */
function curve(xs, ys, colour) {
  /** @type {number[][][]} */
  const runs = [[]];
  for (const [index, y] of ys.entries()) {
    if (Number.isNaN(y)) runs.push([]);
    else runs[runs.length - 1].push([xs[index], y]);
  }
  const stretches = runs.filter((points) => points.length > 0);
  const line = stretches.map((points) => `M${points.join("L")}h0`).join("");
  const area = stretches.map((points) => `M${points.join("L")}V${HEIGHT}H${points[0][0]}Z`).join("");
  return [draw("path", { class: `area ${colour}`, d: area }), draw("path", { class: `line ${colour}`, d: line })];
}

export class Plot {
  #values = make("p", { class: "values" });
  #scale = make("span", { class: "scale" });
  #picture = draw("svg", { preserveAspectRatio: "none", "aria-hidden": "true" });
  #design;

  /** @param {Design} design */
  constructor(design) {
    this.#design = design;
    const heading = make("div", { class: "heading" }, make("h2", {}, design.title), this.#scale);
    this.element = make("div", { class: "card plot", role: "group", "aria-label": design.title });
    this.element.append(heading, this.#values, this.#picture);
  }

  /** @param {Figures[]} readings */
  show(readings) {
    const { format, leastTop } = this.#design;
    const series = this.#design.series.flatMap(({ name, colour, measure }) => {
      const values = readings.map((reading, index) => measure(reading, readings[Math.max(0, index - 1)]));
      return values.at(-1) === undefined ? [] : [{ name, colour, values: values.map((value) => value ?? NaN) }];
    });
    this.element.hidden = series.length === 0;

    const peak = Math.max(0, ...series.flatMap(({ values }) => values.filter(Number.isFinite)));
    const top = leastTop * 2 ** Math.max(0, Math.ceil(Math.log2(peak / leastTop)));
    const times = readings.map(({ seconds }) => seconds - readings[readings.length - 1].seconds);
    const span = Math.min(SPAN_SECONDS, Math.max(LEAST_SPAN_SECONDS, -times[0]));
    this.#scale.textContent = `peak ${format(peak)} in ${Math.round(span)} s`;
    this.#picture.setAttribute("viewBox", `${-span} -3 ${span} ${HEIGHT + 6}`);
    this.#picture.replaceChildren();
    this.#values.replaceChildren();
    for (const { name, colour, values } of series) {
      const latest = values[values.length - 1];
      const figure = make("b", {}, Number.isNaN(latest) ? "–" : format(latest));
      this.#values.append(make("span", { class: colour }, figure, ` ${name} `));
      const heights = values.map((value) => HEIGHT * (1 - value / top));
      this.#picture.append(...curve(times, heights, colour));
    }
  }
}
