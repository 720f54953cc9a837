// Which panes are on the screen.

import { find } from "./dom.js";
import { changeSetting, setting } from "./settings/store.js";
import { Signal } from "./signal.js";

// The same widths as in styles/frame.css.
const fitsBoth = matchMedia("(min-width: 1100px)");
const fitsSidebar = matchMedia("(min-width: 800px)");

export class Layout {
  changed = new Signal();
  #view = setting("view") || "chat";
  #choices = [...find("views", HTMLElement).querySelectorAll("input")];
  #menu = find("menu", HTMLButtonElement);

  constructor() {
    for (const choice of this.#choices) choice.onchange = () => this.#choose(choice.value);
    fitsBoth.onchange = () => this.#showView();
    this.#showView();

    this.#menu.onclick = () => this.#toggleSidebar();
    find("scrim", HTMLElement).onclick = () => this.#toggleSidebar();
    find("sidebar", HTMLElement).onkeydown = (event) => {
      if (event.key !== "Escape" || fitsSidebar.matches) return;
      event.stopPropagation();
      this.#toggleSidebar();
    };
    fitsSidebar.onchange = () => this.#restoreSidebar();
    this.#restoreSidebar();
  }

  get showsMonitor() {
    return document.body.dataset.view !== "chat";
  }

  revealChat() {
    if (this.#view === "monitor") this.#choose("chat");
    if (!fitsSidebar.matches) this.#showSidebar(false);
  }

  /** @param {string} view */
  #choose(view) {
    this.#view = view;
    changeSetting("view", view);
    this.#showView();
  }

  #showView() {
    const view = this.#view === "both" && !fitsBoth.matches ? "chat" : this.#view;
    document.body.dataset.view = view;
    for (const choice of this.#choices) choice.checked = choice.value === view;
    this.changed.send();
  }

  #restoreSidebar() {
    this.#showSidebar(fitsSidebar.matches && setting("sidebar") !== "closed");
  }

  #toggleSidebar() {
    const open = document.body.dataset.sidebar !== "open";
    this.#showSidebar(open);
    if (fitsSidebar.matches) changeSetting("sidebar", open ? "" : "closed");
    else (open ? find("new-chat", HTMLElement) : this.#menu).focus();
  }

  /** @param {boolean} open */
  #showSidebar(open) {
    document.body.dataset.sidebar = open ? "open" : "closed";
    this.#menu.setAttribute("aria-expanded", String(open));
    // On a narrow screen it lies over the rest.
    find("frame", HTMLElement).toggleAttribute("inert", open && !fitsSidebar.matches);
  }
}
