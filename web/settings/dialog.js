// The form of settings. A field is named after its setting, and is stored as soon as it is valid.

import { find } from "../dom.js";
import { Signal } from "../signal.js";
import { changeSetting, setting } from "./store.js";

const dialog = find("settings", HTMLDialogElement);
const fault = find("settings-fault", HTMLElement);
const fields = /** @type {NodeListOf<HTMLInputElement>} */ (dialog.querySelectorAll("[name]"));

export const settingsClosed = new Signal();
dialog.onclose = () => settingsClosed.send();

for (const field of fields) {
  field.oninput = () => {
    if (field.validity.valid) changeSetting(field.name, field.value);
    const wrong = [...fields].find((other) => !other.validity.valid);
    const label = wrong?.labels?.[0].textContent?.trim();
    fault.textContent = wrong ? `${label}: ${wrong.title || wrong.validationMessage}` : "";
  };
}

/** @param {{forKey: boolean}} purpose */
export function openSettings({ forKey }) {
  for (const field of fields) field.value = setting(field.name);
  fault.textContent = "";
  find("key-field", HTMLElement).hidden = !forKey && !setting("key");
  dialog.showModal();
  if (forKey) find("key", HTMLElement).focus();
}
