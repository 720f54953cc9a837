// The list of chats: search, rename, delete, export and import.

import { find, iconButton, make, setChildren, setText } from "../dom.js";
import { counted, reasonOf } from "../format.js";
import { hideNotice, showNotice } from "../notices.js";
import { download, readArchive } from "./archive.js";
import { lastActive } from "./tree.js";

/** @typedef {import("./tree.js").Chat} Chat */

const DAY_MILLISECONDS = 86_400_000;

/** @param {Chat} chat */
function periodOf(chat) {
  const days = (new Date().setHours(0, 0, 0, 0) - lastActive(chat)) / DAY_MILLISECONDS;
  return days <= 0 ? "Today" : days <= 1 ? "Yesterday" : days <= 30 ? "Last 30 days" : "Older";
}

/**
 * @param {Chat} chat
 * @param {string} words In lower case.
 */
function mentions(chat, words) {
  return [chat.title, ...chat.messages.map(({ text }) => text)].some((text) => text.toLowerCase().includes(words));
}

export class Sidebar {
  #search = find("search", HTMLInputElement);
  /** @type {WeakMap<Chat, {row: HTMLElement, link: HTMLElement}>} */
  #rows = new WeakMap();
  #store;
  #pane;
  #layout;

  /**
   * @param {import("./store.js").ChatStore} store
   * @param {import("./pane.js").ChatPane} pane
   * @param {import("../layout.js").Layout} layout
   */
  constructor(store, pane, layout) {
    this.#store = store;
    this.#pane = pane;
    this.#layout = layout;
    store.changed.listen(() => this.#show());
    pane.opened.listen(() => this.#show());
    this.#search.oninput = () => this.#show();
    find("new-chat", HTMLElement).onclick = (event) => this.#follow(event);
    find("export", HTMLElement).onclick = () => download(store.list());
    const picker = find("import-file", HTMLInputElement);
    find("import", HTMLElement).onclick = () => picker.click();
    picker.onchange = () => {
      for (const file of picker.files ?? []) this.#import(file);
      picker.value = "";
    };
    this.#show();
  }

  #show() {
    const words = this.#search.value.trim().toLowerCase();
    const elements = [];
    let period = "";
    for (const chat of this.#store.list()) {
      if (words && !mentions(chat, words)) continue;
      if (period !== periodOf(chat)) {
        period = periodOf(chat);
        elements.push(make("h2", {}, period));
      }
      const { row, link } = this.#rows.get(chat) ?? this.#makeRow(chat);
      setText(link, chat.title);
      link.ariaCurrent = chat.id === this.#pane.chat.id ? "page" : null;
      elements.push(row);
    }
    if (elements.length === 0) elements.push(make("p", {}, words ? "No chat mentions that." : "No chats yet."));
    setChildren(find("chats", HTMLElement), elements);
  }

  /** @param {Chat} chat */
  #makeRow(chat) {
    const link = make("a", { href: `#${chat.id}`, dir: "auto" });
    link.onclick = (event) => this.#follow(event, chat);
    const rename = iconButton("edit", "Rename", () => this.#rename(chat, link));
    const remove = iconButton("delete", "Delete", () => this.#delete(chat));
    const parts = { row: make("div", { class: "row" }, link, rename, remove), link };
    this.#rows.set(chat, parts);
    return parts;
  }

  /**
   * @param {MouseEvent} event
   * @param {Chat} [chat]
   */
  #follow(event, chat) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    this.#layout.revealChat();
    this.#pane.open(chat);
  }

  /**
   * @param {Chat} chat
   * @param {HTMLElement} link
   */
  #rename(chat, link) {
    const field = make("input", { value: chat.title, "aria-label": "Title", dir: "auto" });
    field.onkeydown = (event) => {
      if (event.isComposing || (event.key !== "Enter" && event.key !== "Escape")) return;
      event.preventDefault();
      event.stopPropagation();
      if (event.key === "Escape") field.value = "";
      field.blur();
      link.focus();
    };
    field.onblur = () => {
      field.onblur = null;
      field.replaceWith(link);
      const title = field.value.trim();
      if (title && title !== chat.title) this.#store.save([Object.assign(chat, { title, titled: Date.now() })]);
    };
    link.replaceWith(field);
    field.focus();
    field.select();
  }

  /** @param {Chat} chat */
  async #delete(chat) {
    await this.#pane.stop(chat);
    if (chat.id === this.#pane.chat.id) this.#pane.open();
    await this.#store.delete(chat);
    const undo = () => {
      hideNotice("deleted");
      this.#store.save([chat]);
    };
    showNotice("deleted", `Deleted “${chat.title}”.`, { action: ["Undo", undo], mild: true });
  }

  /** @param {File} file */
  async #import(file) {
    try {
      const chats = await readArchive(file);
      await this.#store.save(chats);
      showNotice("import", `Imported ${counted(chats.length, "chat")}.`, { mild: true });
    } catch (error) {
      showNotice("import", `Nothing was imported from ${file.name}: ${reasonOf(error)}.`, { mild: true });
    }
  }
}
