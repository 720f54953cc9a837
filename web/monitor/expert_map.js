// Layers by experts. The hue says where an expert lives, and its strength how much it is used.

import { find, make } from "../dom.js";
import { count, counted, figure, percent } from "../format.js";
import { announce } from "../notices.js";
import { heatOf, sum, withRecentUses } from "./heat.js";

/** @type {Record<string, string>} By the letter that the server gives. In lower case each is a colour of the theme. */
const PLACES = { g: "GPU", r: "RAM", d: "Disk" };

/** @type {Record<string, [rows: number, columns: number]>} */
const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  Home: [0, -Infinity],
  End: [0, Infinity],
};

const COLDEST_OPACITY = 0.2;
/** In the screen's pixels: smaller cells have no gaps between them. */
const LEAST_PARTED_PIXELS = 4;
/** Wider layers start sorted, or the hues of their narrow cells would blend. */
const MOST_UNSORTED_EXPERTS = 128;
const HINT = "A row is a layer. Strong colours mean much use.";

/** @typedef {{expert: number, place: string, uses: number, weight: number, ratio: number}} Cell */

const FASTEST_FIRST = Object.values(PLACES);

/** @type {(a: Cell, b: Cell) => number} */
const byPlaceAndUse = (a, b) => FASTEST_FIRST.indexOf(a.place) - FASTEST_FIRST.indexOf(b.place) || b.weight - a.weight;

/** @type {(value: number, size: number) => number} */
const within = (value, size) => Math.max(0, Math.min(size - 1, Math.floor(value)));

/** @type {(index: number, size: number) => [start: number, length: number]} */
function extent(index, size) {
  if (size < LEAST_PARTED_PIXELS) return [index * size, size];
  const start = Math.round(index * size);
  return [start, Math.round((index + 1) * size) - start - Math.ceil(size / 16)];
}

export class ExpertMap {
  #frame = find("expert-frame", HTMLElement);
  #canvas = find("expert-map", HTMLCanvasElement);
  #sorted = find("expert-sorted", HTMLInputElement);
  #period = find("expert-period", HTMLElement);
  /** @type {import("./heat.js").Layer[]} */
  #layers = [];
  /** @type {Cell[][]} As they are drawn. */
  #rows = [];
  /** @type {[row: number, column: number] | undefined} */
  #cursor;

  constructor() {
    this.#sorted.onchange = this.#period.onchange = () => this.#show();
    new ResizeObserver(() => this.#paint()).observe(this.#canvas);
    this.#frame.onpointermove = this.#frame.onpointerdown = (event) => {
      const { left, top, width, height } = this.#canvas.getBoundingClientRect();
      const row = within(((event.clientY - top) / height) * this.#rows.length, this.#rows.length);
      this.#point([row, ((event.clientX - left) / width) * this.#rows[row].length]);
    };
    this.#frame.onpointerleave = (event) => {
      if (event.pointerType === "mouse") this.#point(undefined);
    };
    this.#frame.onblur = () => this.#point(undefined);
    this.#frame.onkeydown = (event) => {
      const move = MOVES[event.key];
      if (!move) return;
      event.preventDefault();
      announce(this.#point(this.#cursor ? [this.#cursor[0] + move[0], this.#cursor[1] + move[1]] : [0, 0]));
    };
  }

  /** @param {import("./heat.js").LayerCensus[]} census */
  take(census) {
    if (this.#layers.length === 0) this.#sorted.checked = census[0]?.uses.length > MOST_UNSORTED_EXPERTS;
    this.#layers = census.map((layer, index) => withRecentUses(layer, this.#layers[index]));
    find("experts", HTMLElement).hidden = census.length === 0;
    this.#show();
  }

  #show() {
    const allTime = this.#period.querySelector("[value=all]:checked") !== null;
    this.#rows = this.#layers.map(({ places, uses, recent }) => {
      const weights = allTime ? uses : recent;
      const mean = sum(weights) / weights.length || 1;
      const cells = weights.map((weight, expert) => {
        return { expert, place: PLACES[places[expert]], uses: uses[expert], weight, ratio: weight / mean };
      });
      return this.#sorted.checked ? cells.sort(byPlaceAndUse) : cells;
    });
    const layers = this.#rows.length;
    if (layers === 0) return;
    find("expert-shape", HTMLElement).textContent = `${counted(layers, "layer")} of ${count(this.#rows[0].length)}`;
    this.#frame.style.setProperty("--layers", String(layers));
    this.#paint();
    this.#showPlaces();
    this.#point(this.#cursor);
  }

  #paint() {
    const canvas = this.#canvas;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    const pen = canvas.getContext("2d");
    if (!pen || canvas.width === 0) return;
    // Narrow cells share pixels, in which their colours have to add up.
    pen.globalCompositeOperation = "lighter";
    for (const name of Object.values(PLACES)) {
      // Only a property that takes a colour says which of the theme's two applies.
      canvas.style.color = `var(--${name.toLowerCase()})`;
      pen.fillStyle = getComputedStyle(canvas).color;
      for (const [row, cells] of this.#rows.entries()) {
        const [y, height] = extent(row, canvas.height / this.#rows.length);
        cells.forEach(({ place, ratio }, column) => {
          if (place !== name) return;
          const [x, width] = extent(column, canvas.width / cells.length);
          pen.globalAlpha = COLDEST_OPACITY + (1 - COLDEST_OPACITY) * heatOf(ratio);
          pen.fillRect(x, y, width, height);
        });
      }
    }
  }

  #showPlaces() {
    const cells = this.#rows.flat();
    const total = sum(cells.map(({ weight }) => weight));
    const items = Object.values(PLACES).map((name) => {
      const weights = cells.filter(({ place }) => place === name).map(({ weight }) => weight);
      const share = total > 0 && weights.length > 0 ? ` · ${percent(sum(weights) / total)} of uses` : "";
      return make("li", { class: name.toLowerCase() }, make("b", {}, name), ` ${count(weights.length)}${share}`);
    });
    find("expert-places", HTMLElement).replaceChildren(...items);
  }

  /**
   * Moves the cursor to the nearest cell, and returns what it reads there.
   * @param {[row: number, column: number] | undefined} wanted
   */
  #point(wanted) {
    const mark = find("expert-cursor", HTMLElement);
    let reading = HINT;
    mark.hidden = !wanted;
    this.#cursor = undefined;
    if (wanted) {
      const row = within(wanted[0], this.#rows.length);
      const cells = this.#rows[row];
      const column = within(wanted[1], cells.length);
      const { expert, place, uses, ratio } = cells[column];
      this.#cursor = [row, column];
      reading = `Layer ${row}, expert ${expert}: ${place}, ${counted(uses, "use")}, ${figure(ratio)} × the mean`;
      const [width, height] = [100 / cells.length, 100 / this.#rows.length];
      Object.assign(mark.style, { left: `${column * width}%`, top: `${row * height}%` });
      Object.assign(mark.style, { width: `${width}%`, height: `${height}%` });
    }
    find("expert-reading", HTMLElement).textContent = reading;
    return reading;
  }
}
