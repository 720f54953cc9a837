import { icon, iconButton, make } from "./dom.js";
import { announce, showNotice } from "./notices.js";

const TICK_MILLISECONDS = 1500;

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    try {
      await copy(text());
    } catch {
      return showNotice("clipboard", "The browser does not let this page copy.", { mild: true });
    }
    button.focus();
    button.replaceChildren(icon("done"));
    announce("Copied");
    setTimeout(() => button.replaceChildren(icon("copy")), TICK_MILLISECONDS);
  });
  return button;
}

/** @param {string} text */
async function copy(text) {
  if (isSecureContext) return navigator.clipboard.writeText(text);
  // A phone reaches the server over plain HTTP, where there is no navigator.clipboard.
  const field = make("textarea", { class: "unseen", readonly: "" }, text);
  document.body.append(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  if (!copied) throw new Error("refused");
}
