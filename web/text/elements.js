// HTML as elements. This is the only place where the page parses markup, and the sanitiser does it.

import { copyButton } from "../clipboard.js";
import { make } from "../dom.js";
import { typeset } from "./math.js";

const TAGS = "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul";
const LINK = /^(?:https?:\/\/|mailto:)/i;
const MAX_HIGHLIGHTED_CHARACTERS = 50_000;

/** @param {string} html */
function sanitised(html) {
  return DOMPurify.sanitize(html, {
    RETURN_DOM_FRAGMENT: true,
    ALLOWED_TAGS: TAGS.split(" "),
    ALLOWED_ATTR: ["align", "class", "href", "start"],
    ALLOW_ARIA_ATTR: false,
    ALLOW_DATA_ATTR: false,
  });
}

/** @param {string} html */
export function elementsOf(html) {
  const fragment = document.importNode(sanitised(html), true);
  for (const link of fragment.querySelectorAll("a")) {
    const address = link.getAttribute("href") ?? "";
    if (LINK.test(address)) Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: address });
    else link.replaceWith(...link.childNodes);
  }
  for (const span of fragment.querySelectorAll("span")) typeset(span);
  for (const block of fragment.querySelectorAll("pre")) block.replaceWith(codeBlock(block));
  const elements = [...fragment.children];
  for (const element of elements) element.setAttribute("dir", "auto");
  return elements;
}

/** @param {HTMLElement} plain */
function codeBlock(plain) {
  const language = plain.firstElementChild?.className.replace("language-", "") ?? "";
  const text = (plain.textContent ?? "").replace(/\n$/, "");
  const code =
    text.length <= MAX_HIGHLIGHTED_CHARACTERS && hljs.getLanguage(language)
      ? sanitised(`<code>${hljs.highlight(language, text, true).value}</code>`)
      : make("code", {}, text);
  const pre = make("pre", { tabindex: "0" }, code);
  const copy = copyButton("Copy code", () => pre.textContent ?? "");
  return make("figure", {}, make("figcaption", {}, make("span", {}, language), copy), pre);
}
