// Markdown on the screen, which may still be growing. The page shares the CPU with the model, so it reads again only
// the last blocks, and rests between drawings.

import { make, setChildren } from "../dom.js";
import { elementsOf } from "./elements.js";
import { blocksOf, prepare } from "./markdown.js";

const LEAST_REST_MILLISECONDS = 40;
const REST_PER_WORK = 9;
/** What follows can still change these, as when a list goes on after a blank line. */
const OPEN_BLOCKS = 3;

/** @typedef {{html: string, elements: Element[]}} Block */

export class MarkdownView {
  element = make("div", { class: "text" });
  #text = "";
  #growing = false;
  /** @type {Block[]} */
  #blocks = [];
  #settled = { blocks: 0, characters: 0 };
  /** @type {number | undefined} */
  #timer;
  #restsUntil = 0;

  /**
   * @param {string} text
   * @param {boolean} growing Whether the next text will begin with this one.
   */
  show(text, growing) {
    if (text.length === this.#text.length && growing === this.#growing) return;
    this.#text = text;
    this.#growing = growing;
    if (growing) this.#timer ??= setTimeout(() => this.#draw(), this.#restsUntil - performance.now());
    else this.#draw();
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const began = performance.now();
    // A link may be defined after its use.
    if (!this.#growing) this.#settled = { blocks: 0, characters: 0 };
    try {
      this.#readBlocks();
    } catch {
      this.#settled = { blocks: 0, characters: 0 };
      this.#blocks = [{ html: "plain", elements: [make("p", { class: "plain" }, this.#text)] }];
    }
    const elements = this.#blocks.flatMap((block) => block.elements);
    setChildren(this.element, elements);
    const now = performance.now();
    this.#restsUntil = now + Math.max(LEAST_REST_MILLISECONDS, REST_PER_WORK * (now - began));
  }

  #readBlocks() {
    const text = prepare(this.#text);
    const first = this.#settled.blocks;
    const fresh = blocksOf(text.slice(this.#settled.characters));
    const blocks = fresh.map(({ html }, index) => {
      const old = this.#blocks[first + index];
      return old?.html === html ? old : { html, elements: html ? renew(old?.elements ?? [], elementsOf(html)) : [] };
    });
    this.#blocks = [...this.#blocks.slice(0, first), ...blocks];
    let { characters } = this.#settled;
    for (const [index, { source }] of fresh.slice(0, -OPEN_BLOCKS).entries()) {
      if (!text.startsWith(source, characters)) break;
      characters += source.length;
      if (text.endsWith("\n\n", characters)) this.#settled = { blocks: first + index + 1, characters };
    }
  }
}

/** @param {Element[]} elements */
const codeIn = ([element]) => element?.matches("figure") && element.querySelector("code");
/** @param {Element[]} elements */
const captionOf = ([figure]) => figure.firstChild?.textContent;

/**
 * Code that grows keeps its frame, so that it can be scrolled and copied meanwhile.
 * @param {Element[]} old
 * @param {Element[]} fresh
 */
function renew(old, fresh) {
  const [oldCode, freshCode] = [codeIn(old), codeIn(fresh)];
  if (!oldCode || !freshCode || captionOf(old) !== captionOf(fresh)) return fresh;
  oldCode.replaceWith(freshCode);
  return old;
}
