// The open chat, and what the user does with it. The address holds its id.

import { find } from "../dom.js";
import { count } from "../format.js";
import { announce } from "../notices.js";
import { Signal } from "../signal.js";
import { Composer } from "./composer.js";
import { endingNote } from "./message.js";
import { writeReply } from "./reply.js";
import { Transcript } from "./transcript.js";
import { addMessage, branch, newChat, pathTo } from "./tree.js";

/**
 * @typedef {import("./tree.js").Chat} Chat
 * @typedef {import("./tree.js").Message} Message
 */

/** How often a reply is stored while it comes. */
const SAVE_MILLISECONDS = 1000;

export class ChatPane {
  opened = new Signal();
  chat = newChat();
  /** @type {Message[]} The branch on show. */
  #path = [];
  /** @type {Map<string, {message: Message, control: AbortController, ended: Promise<void>}>} By chat. */
  #replies = new Map();
  #store;
  #server;
  #composer = new Composer({
    send: (text) => this.#ask(this.#path.at(-1)?.id ?? null, text),
    stop: () => this.stop(this.chat),
  });
  #transcript = new Transcript({
    show: (message) => this.#switchTo(message),
    edit: (message, text) => this.#ask(message.parent, text),
    retry: (message) => this.#answer(message.parent),
  });

  /**
   * @param {import("./store.js").ChatStore} store
   * @param {import("../server.js").Server} server
   */
  constructor(store, server) {
    this.#store = store;
    this.#server = server;
    store.changed.listen(() => this.#show(this.#path.at(-1)));
    server.changed.listen(() => this.#showContext());
    addEventListener("popstate", () => this.#openAddress());
    addEventListener("beforeunload", (event) => {
      if (this.#replies.size > 0) event.preventDefault();
    });
    this.#openAddress();
  }

  /** @param {Chat} [chat] Without one, a new chat. */
  open(chat) {
    const hash = chat ? `#${chat.id}` : "";
    if (hash !== location.hash) history.pushState(null, "", hash || location.pathname);
    this.#openAddress();
  }

  /**
   * Ends the chat's reply, if one is coming, and keeps what has come.
   * @param {Chat} chat
   */
  async stop(chat) {
    const reply = this.#replies.get(chat.id);
    reply?.control.abort();
    await reply?.ended;
  }

  #openAddress() {
    const stored = this.#store.get(location.hash.slice(1));
    this.chat = stored ?? newChat();
    this.#composer.open(stored?.id ?? "");
    this.#show();
    this.#transcript.followEnd();
    this.opened.send();
  }

  /** @param {Message} [through] */
  #show(through) {
    // Another tab may have deleted it and brought it back.
    this.chat = this.#store.get(this.chat.id) ?? this.chat;
    const own = this.chat.messages.find((message) => message.id === through?.id);
    const live = this.#replies.get(this.chat.id)?.message;
    this.#path = branch(this.chat, own);
    this.#transcript.show(this.chat, this.#path, live);
    this.#composer.setBusy(live !== undefined);
    this.#showContext();
    document.title = this.chat.title ? `${this.chat.title} · Terrace` : "Terrace";
  }

  /** @param {Message} message */
  #switchTo(message) {
    this.#show(message);
    this.#transcript.focus(message);
  }

  #showContext() {
    const measures = this.#path.flatMap((message) => message.measures ?? []).at(-1);
    const context = this.#server.model?.max_model_len;
    const used = measures && context && Math.min(context, measures.promptTokens + measures.replyTokens);
    find("context", HTMLElement).textContent = used ? `${count(used)} of ${count(context)} tokens of context` : "";
  }

  /**
   * @param {string | null} parent
   * @param {string} text
   */
  #ask(parent, text) {
    const isNew = this.chat.messages.length === 0;
    this.#answer(addMessage(this.chat, parent, "user", text).id);
    if (isNew) this.open(this.chat);
  }

  /** @param {string | null} question */
  #answer(question) {
    const chat = this.chat;
    const message = addMessage(chat, question, "assistant", "");
    const control = new AbortController();
    this.#replies.get(chat.id)?.control.abort();
    this.#replies.set(chat.id, { message, control, ended: this.#write(chat, message, control.signal) });
    this.#show(message);
    this.#store.save([chat]);
    this.#transcript.followEnd();
    this.#composer.focus();
    announce("Replying");
  }

  /**
   * @param {Chat} chat
   * @param {Message} message
   * @param {AbortSignal} signal
   */
  async #write(chat, message, signal) {
    /** @type {number | undefined} */
    let timer;
    const save = () => {
      clearTimeout(timer);
      timer = undefined;
      return this.#store.save([chat]);
    };
    const onChange = () => {
      this.#transcript.refresh(message);
      timer ??= setTimeout(save, SAVE_MILLISECONDS);
    };
    const context = this.#server.model?.max_model_len ?? Infinity;
    await writeReply(message, pathTo(chat, message), { context, signal, onChange });
    if (this.#replies.get(chat.id)?.message === message) this.#replies.delete(chat.id);
    if (chat.id === this.chat.id) announce(`${message.text} ${endingNote(message)}`);
    await save();
  }
}
