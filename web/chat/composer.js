// The box in which a message is written. Each chat keeps its unsent text for as long as the tab lives.

import { find } from "../dom.js";

/** There Enter makes a new line, and taking the focus would raise a keyboard. */
const touchScreen = matchMedia("(pointer: coarse)");

const DRAFT_PREFIX = "terrace.v1.draft.";

/**
 * Makes a text area grow with its text, and submit its form on Enter.
 * @param {HTMLTextAreaElement} area
 */
export function makeMessageField(area) {
  area.addEventListener("input", () => fitToText(area));
  area.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || touchScreen.matches) return;
    event.preventDefault();
    area.form?.requestSubmit();
  });
}

/** @param {HTMLTextAreaElement} area */
export function fitToText(area) {
  area.style.height = "";
  if (area.value && area.scrollHeight > 0) area.style.height = `${area.scrollHeight}px`;
}

export class Composer {
  #area = find("draft", HTMLTextAreaElement);
  #send = find("send", HTMLButtonElement);
  #stop = find("stop", HTMLButtonElement);
  #draftKey = DRAFT_PREFIX;

  /** @param {{send: (text: string) => void, stop: () => void}} actions */
  constructor({ send, stop }) {
    makeMessageField(this.#area);
    this.#area.oninput = () => this.#keepDraft();
    find("composer", HTMLFormElement).onsubmit = (event) => {
      event.preventDefault();
      const text = this.#area.value;
      if (!text.trim() || this.#send.hidden) return;
      this.#area.value = "";
      this.#keepDraft();
      fitToText(this.#area);
      send(text);
    };
    this.#stop.onclick = () => {
      stop();
      this.focus();
    };
    addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]")) stop();
    });
    this.#area.disabled = this.#send.disabled = false;
  }

  /** @param {string} chatId Empty for a chat that has not begun. */
  open(chatId) {
    this.#draftKey = DRAFT_PREFIX + chatId;
    try {
      this.#area.value = sessionStorage.getItem(this.#draftKey) ?? "";
    } catch {
      // Without storage, the text stays in the box.
    }
    fitToText(this.#area);
    this.focus();
  }

  focus() {
    if (!touchScreen.matches) this.#area.focus();
  }

  /** @param {boolean} busy */
  setBusy(busy) {
    this.#send.hidden = busy;
    this.#stop.hidden = !busy;
  }

  #keepDraft() {
    try {
      if (this.#area.value) sessionStorage.setItem(this.#draftKey, this.#area.value);
      else sessionStorage.removeItem(this.#draftKey);
    } catch {
      // As above.
    }
  }
}
