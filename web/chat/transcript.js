// The messages on show. It stays at their end while they grow, unless the user has scrolled away.

import { find, setChildren } from "../dom.js";
import { MessageView } from "./message.js";
import { versionsOf } from "./tree.js";

/** @typedef {import("./tree.js").Message} Message */

const NEAR_END_PIXELS = 24;

export class Transcript {
  #scroller = find("scroller", HTMLElement);
  #list = find("messages", HTMLElement);
  #latest = find("latest", HTMLButtonElement);
  /** @type {Map<Message, MessageView>} */
  #views = new Map();
  #follows = true;
  #lastTop = 0;
  #actions;

  /** @param {import("./message.js").Actions} actions */
  constructor(actions) {
    this.#actions = actions;
    this.#scroller.onscroll = () => this.#notePosition();
    this.#latest.onclick = () => this.followEnd();
    // To unfold something is to want to read it.
    this.#list.addEventListener("click", (event) => {
      if (event.target instanceof Element && event.target.closest("summary")) this.#follows = false;
    });
    const resizes = new ResizeObserver(() => {
      this.#notePosition();
      if (this.#follows) this.followEnd();
    });
    resizes.observe(this.#list);
    resizes.observe(this.#scroller);
  }

  /**
   * @param {import("./tree.js").Chat} chat
   * @param {Message[]} path
   * @param {Message | undefined} live The reply that this tab is receiving.
   */
  show(chat, path, live) {
    const old = this.#views;
    this.#views = new Map();
    const elements = path.map((message) => {
      const view = old.get(message) ?? new MessageView(message, this.#actions);
      this.#views.set(message, view);
      view.place(versionsOf(chat, message), message === live);
      return view.element;
    });
    setChildren(this.#list, elements);
    find("welcome", HTMLElement).hidden = path.length > 0;
  }

  /** @param {Message} message */
  refresh(message) {
    this.#views.get(message)?.refresh();
  }

  /** @param {Message} message */
  focus(message) {
    this.#follows = false;
    this.#views.get(message)?.focus();
  }

  followEnd() {
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#notePosition();
  }

  #notePosition() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const gap = scrollHeight - scrollTop - clientHeight;
    if (scrollTop < this.#lastTop && gap > 1) this.#follows = false;
    else if (gap < (scrollTop > this.#lastTop ? NEAR_END_PIXELS : 1)) this.#follows = true;
    this.#lastTop = scrollTop;
    this.#latest.hidden = this.#follows;
  }
}
