// All chats, in memory and in the browser's database. A write merges with what is stored, so tabs never overwrite each
// other. A chat that cannot be written stays in memory, and is tried again.

import { counted, reasonOf } from "../format.js";
import { hideNotice, showNotice } from "../notices.js";
import { Signal } from "../signal.js";
import { download, faultOf } from "./archive.js";
import { Database } from "./database.js";
import { lastActive, merge } from "./tree.js";

/** @typedef {import("./tree.js").Chat} Chat */

/**
 * @param {unknown} record
 * @returns {record is Chat}
 */
function isChat(record) {
  return !faultOf(record);
}

/** @param {unknown} error */
function explain(error) {
  const name = error instanceof DOMException ? error.name : "";
  if (name === "QuotaExceededError") return "The browser's storage is full. Deleting old chats makes room.";
  if (name === "VersionError") return "A later version of Terrace has stored chats here, which are left as they are.";
  return `The browser's storage failed (${reasonOf(error)}).`;
}

export class ChatStore {
  changed = new Signal();
  /** @type {Map<string, Chat>} */
  #chats = new Map();
  /** @type {Set<Chat>} Those whose last write failed. */
  #unsaved = new Set();
  #database = new Database();
  #tabs = new BroadcastChannel("terrace-chats");

  static async open() {
    const store = new ChatStore();
    store.#tabs.onmessage = (event) => store.#reload(event.data);
    addEventListener("beforeunload", (event) => {
      if (store.#unsaved.size > 0) event.preventDefault();
    });
    try {
      const records = await store.#database.getAll();
      const chats = records.filter(isChat);
      for (const chat of chats) store.#take(chat);
      const damaged = records.length - chats.length;
      if (damaged > 0) showNotice("damaged", `${counted(damaged, "stored chat")} cannot be read.`, { mild: true });
    } catch (error) {
      store.#warn(error);
    }
    return store;
  }

  /** The most recently used first. */
  list() {
    const dated = [...this.#chats.values()].map((chat) => ({ chat, time: lastActive(chat) }));
    return dated.sort((a, b) => b.time - a.time).map(({ chat }) => chat);
  }

  /** @param {string} id */
  get(id) {
    return this.#chats.get(id);
  }

  /** @param {Chat[]} copies This store's own, or others to be merged with them. */
  async save(copies) {
    const chats = copies.map((copy) => this.#take(copy));
    this.changed.send();
    const written = await Promise.all(chats.map((chat) => this.#write(chat)));
    if (written.includes(true)) await this.#catchUp();
  }

  /** @param {Chat} chat */
  async delete(chat) {
    this.#chats.delete(chat.id);
    this.#unsaved.delete(chat);
    this.changed.send();
    try {
      await this.#database.delete(chat.id);
    } catch (error) {
      return this.#warn(error);
    }
    this.#tabs.postMessage(chat.id);
    await this.#catchUp();
  }

  /** @param {Chat} copy */
  #take(copy) {
    const chat = this.#chats.get(copy.id) ?? copy;
    if (chat !== copy) merge(chat, copy);
    this.#chats.set(chat.id, chat);
    return chat;
  }

  /** @param {Chat} chat */
  async #write(chat) {
    try {
      await this.#database.update(chat.id, (stored) => {
        if (isChat(stored)) merge(chat, stored);
        return chat;
      });
    } catch (error) {
      if (this.#chats.has(chat.id)) this.#unsaved.add(chat);
      this.#warn(error);
      return false;
    }
    this.#unsaved.delete(chat);
    this.#tabs.postMessage(chat.id);
    return true;
  }

  async #catchUp() {
    for (const chat of this.#unsaved) await this.#write(chat);
    if (this.#unsaved.size === 0) hideNotice("storage");
  }

  /** @param {string} id Of a chat that another tab has written or deleted. */
  async #reload(id) {
    const stored = await this.#database.get(id).catch(() => null);
    const own = this.#chats.get(id);
    if (isChat(stored)) this.#take(stored);
    else if (stored === undefined && own && !this.#unsaved.has(own)) this.#chats.delete(id);
    this.changed.send();
    if (stored === undefined) await this.#catchUp();
  }

  /** @param {unknown} error */
  #warn(error) {
    const text = `${explain(error)} New messages last only while this page is open, unless you export them.`;
    showNotice("storage", text, { action: ["Export", () => download(this.list())] });
  }
}
