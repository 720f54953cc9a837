// The user's choices. Each has a key of its own in localStorage, so one tab cannot undo another's change.

import { showNotice } from "../notices.js";
import { Signal } from "../signal.js";

/** It holds the format's version. */
const PREFIX = "terrace.v1.";

const NUMBERS = ["temperature", "top_p", "top_k", "min_p", "repeat_penalty", "presence_penalty", "max_tokens", "seed"];

/** @type {Map<string, string>} Those that the browser would not store. */
const unstored = new Map();

export const settingsChanged = new Signal();
addEventListener("storage", () => settingsChanged.send());

/**
 * Empty unless it has been set.
 * @param {string} name
 */
export function setting(name) {
  try {
    return unstored.get(name) ?? localStorage.getItem(PREFIX + name) ?? "";
  } catch {
    return "";
  }
}

/**
 * @param {string} name
 * @param {string} value
 */
export function changeSetting(name, value) {
  try {
    if (value) localStorage.setItem(PREFIX + name, value);
    else localStorage.removeItem(PREFIX + name);
    unstored.delete(name);
  } catch {
    unstored.set(name, value);
    showNotice("settings", "The browser cannot store settings, so they last until this page closes.", { mild: true });
  }
  settingsChanged.send();
}

/** The settings that are fields of a chat request. */
export function requestFields() {
  /** @type {Record<string, string | number>} */
  const fields = {};
  for (const name of NUMBERS) {
    if (setting(name)) fields[name] = Number(setting(name));
  }
  if (setting("reasoning_effort")) fields.reasoning_effort = setting("reasoning_effort");
  return fields;
}
