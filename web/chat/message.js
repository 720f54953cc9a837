// One message on the screen.

import { copyButton } from "../clipboard.js";
import { iconButton, make, setText, textButton } from "../dom.js";
import { count, counted, duration, figure } from "../format.js";
import { MarkdownView } from "../text/view.js";
import { fitToText, makeMessageField } from "./composer.js";

/**
 * @typedef {import("./tree.js").Message} Message
 *
 * @typedef {object} Actions
 * @property {(message: Message) => void} show
 * @property {(message: Message, text: string) => void} edit
 * @property {(message: Message) => void} retry
 */

/** A shorter reply says more about the network than about the model. */
const LEAST_TIMED_SECONDS = 0.05;

/**
 * What the user should know of how a reply ended.
 * @param {Message} message
 */
export function endingNote({ ending, error = "", text }) {
  if (!ending) return "This reply is unfinished.";
  return {
    done: text ? "" : "The model gave no answer.",
    stopped: "Stopped.",
    limit: "The reply reached its limit of tokens.",
    context: "The context is full. Start a new chat, or run the server with a larger -c.",
    failed: error,
  }[ending];
}

/** @param {import("./tree.js").Measures} measures */
function speedLine({ promptTokens, cachedTokens, replyTokens, waitSeconds, replySeconds }) {
  const timed = replyTokens > 1 && replySeconds >= LEAST_TIMED_SECONDS;
  const speed = timed ? [make("b", {}, `${figure((replyTokens - 1) / replySeconds)} tokens/s`), " · "] : [];
  const title = `The prompt had ${counted(promptTokens, "token")}, and ${count(cachedTokens)} came from the cache.`;
  const rest = `${counted(replyTokens, "token")} · first in ${duration(waitSeconds)}`;
  return make("span", { class: "speed", title }, ...speed, rest);
}

export class MessageView {
  element = make("article", { tabindex: "-1" });
  #summary = make("summary");
  #thinking = new MarkdownView();
  #fold = make("details", { class: "thinking" }, this.#summary, this.#thinking.element);
  #answer = new MarkdownView();
  #note = make("p", { class: "note" });
  #footer = make("div", { class: "actions" });
  #footerState = "";
  #live = false;
  #wasThinking = false;
  #foldedByUser = false;
  #message;
  #actions;

  /**
   * @param {Message} message
   * @param {Actions} actions
   */
  constructor(message, actions) {
    this.#message = message;
    this.#actions = actions;
    this.element.className = message.role;
    this.element.ariaLabel = message.role === "user" ? "You" : "Reply";
    if (message.role === "user") this.#showQuestion();
    else this.element.append(this.#fold, this.#answer.element, this.#note, this.#footer);
    this.#summary.onclick = () => (this.#foldedByUser = true);
    this.#fold.ontoggle = () => this.refresh();
  }

  /**
   * @param {Message[]} versions Among them itself.
   * @param {boolean} live Whether it is still coming.
   */
  place(versions, live) {
    this.#live = live;
    const state = `${versions.length} ${live} ${this.#message.ending}`;
    if (state !== this.#footerState) {
      this.#footerState = state;
      this.#footer.replaceChildren(...this.#switcher(versions), ...(live ? [] : this.#buttons()));
      this.element.ariaBusy = String(live);
    }
    this.refresh();
  }

  refresh() {
    const { role, text, thinking, thinkingSeconds = 0, ending } = this.#message;
    if (role === "user") return;
    const isThinking = this.#live && thinking !== "" && text === "";
    if (isThinking !== this.#wasThinking && !this.#foldedByUser) this.#fold.open = isThinking;
    this.#wasThinking = isThinking;
    this.#fold.toggleAttribute("hidden", thinking === "");
    this.#fold.classList.toggle("live", isThinking);
    setText(this.#summary, isThinking ? "Thinking" : `Thought for ${duration(thinkingSeconds)}`);
    if (this.#fold.open) this.#thinking.show(thinking, isThinking);
    this.#answer.show(text, this.#live);
    this.element.classList.toggle("awaited", this.#live && thinking === "" && text === "");
    setText(this.#note, this.#live ? "" : endingNote(this.#message));
    this.#note.classList.toggle("fault", ending === "failed" || ending === "context");
  }

  focus() {
    const buttons = [...this.#footer.querySelectorAll("button")];
    (buttons.find((button) => !button.disabled) ?? this.element).focus();
  }

  /** @param {Message[]} versions */
  #switcher(versions) {
    if (versions.length < 2) return [];
    const at = versions.indexOf(this.#message);
    const previous = iconButton("previous", "Previous version", () => this.#actions.show(versions[at - 1]));
    const next = iconButton("next", "Next version", () => this.#actions.show(versions[at + 1]));
    previous.disabled = at === 0;
    next.disabled = at === versions.length - 1;
    return [make("span", { class: "versions" }, previous, `${at + 1} / ${versions.length}`, next)];
  }

  #buttons() {
    const message = this.#message;
    if (message.role === "user") {
      return [copyButton("Copy message", () => message.text), iconButton("edit", "Edit", () => this.#showEditor())];
    }
    const retry = () => this.#actions.retry(message);
    return [
      ...(message.text ? [copyButton("Copy reply", () => message.text)] : []),
      message.ending === "failed" ? textButton("Retry", retry) : iconButton("retry", "Retry", retry),
      ...(message.measures ? [speedLine(message.measures)] : []),
    ];
  }

  #showQuestion() {
    this.element.replaceChildren(make("div", { class: "bubble", dir: "auto" }, this.#message.text), this.#footer);
  }

  #showEditor() {
    const cancel = () => {
      this.#showQuestion();
      this.focus();
    };
    const area = make("textarea", { "aria-label": "Edited message", rows: "1", dir: "auto" }, this.#message.text);
    const buttons = make("div", {}, textButton("Cancel", cancel), make("button", { class: "strong" }, "Send"));
    const form = make("form", { class: "editor" }, area, buttons);
    form.onsubmit = (event) => {
      event.preventDefault();
      if (area.value.trim()) this.#actions.edit(this.#message, area.value);
    };
    form.onkeydown = (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation();
      if (!event.isComposing) cancel();
    };
    this.element.replaceChildren(form);
    makeMessageField(area);
    fitToText(area);
    area.focus();
    area.selectionStart = area.value.length;
  }
}
