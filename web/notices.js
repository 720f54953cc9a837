// What the page has to say outside a chat: bars under the header, and words for screen readers.

import { find, iconButton, make, textButton } from "./dom.js";

/** @type {Map<string, HTMLElement>} */
const shown = new Map();

/**
 * Shows a bar, in place of the last one on its topic.
 * @param {string} topic
 * @param {string} text
 * @param {{action?: [label: string, act: () => void], mild?: boolean}} options A mild one can be dismissed.
 */
export function showNotice(topic, text, { action, mild = false } = {}) {
  if (!mild && shown.get(topic)?.firstChild?.textContent === text) return;
  hideNotice(topic);
  const bar = make("div", { class: mild ? "notice mild" : "notice" }, make("p", {}, text));
  if (action) bar.append(textButton(...action));
  if (mild) bar.append(iconButton("close", "Dismiss", () => hideNotice(topic)));
  find("notices", HTMLElement).append(bar);
  shown.set(topic, bar);
}

/** @param {string} topic */
export function hideNotice(topic) {
  shown.get(topic)?.remove();
  shown.delete(topic);
}

/** @param {string} text */
export function announce(text) {
  find("announcer", HTMLElement).replaceChildren(make("p", {}, text));
}
