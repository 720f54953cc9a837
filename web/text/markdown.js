// A model's Markdown as HTML. Markup in the text is shown as text, and an image is only a link.

import { mathSyntax } from "./math.js";

/** Stands in for a tab in code, which marked would turn into spaces. Unicode keeps it free for such uses. */
const TAB = "\ufdd0";
const FENCED_CODE = /^ *(`{3,}|~{3,}).*\n[^]*?(?:^ *\1|(?![^]))/gm;
/** Of one line. marked takes any number, and so makes a heading of a sentence and its code, up to a "---". */
const UNDERLINED_HEADING = /^.+\n {0,3}(?:=+|-+) *(?:\n|$)/;
const MAX_EMPHASIS_CHARACTERS = 1000;

/** @param {string} text */
function escapeHtml(text) {
  return text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/**
 * marked looks to the end of the paragraph from each asterisk, which takes minutes for a model that repeats itself.
 * @this {object}
 * @param {string} rest
 * @param {string} masked The whole paragraph, with links and code blotted out.
 * @param {string} previous
 */
function nearEmphasis(rest, masked, previous) {
  const near = (/** @type {string} */ text) => text.slice(-rest.length).slice(0, MAX_EMPHASIS_CHARACTERS);
  return marked.Tokenizer.prototype.emStrong.call(this, near(rest), near(masked), previous);
}

marked.use({
  breaks: true,
  headerIds: false,
  mangle: false,
  // Undefined is no match, and false leaves it to marked.
  tokenizer: {
    html: () => undefined,
    tag: () => undefined,
    /** @param {string} text */
    lheading: (text) => (UNDERLINED_HEADING.test(text) ? false : undefined),
    emStrong: nearEmphasis,
  },
  renderer: {
    /** @type {(address: string, title: string, escapedText: string) => string} */
    image: (address, _title, escapedText) => `<a href="${escapeHtml(address)}">Image: ${escapedText}</a>`,
    /** @type {(checked: boolean) => string} */
    checkbox: (checked) => (checked ? "☑ " : "☐ "),
  },
  extensions: mathSyntax(escapeHtml),
});

/**
 * The text as `blocksOf` wants it. Without a last line end, marked would not see code that has yet to be closed.
 * @param {string} text
 */
export function prepare(text) {
  const lines = text.replace(/\r\n?/g, "\n").replace(/[^\n]$/, "$&\n");
  return lines.replace(FENCED_CODE, (code) => code.replaceAll("\t", TAB));
}

/**
 * Paragraphs, lists, tables and so on, each with its source. The HTML has yet to be sanitised.
 * @param {string} prepared
 */
export function blocksOf(prepared) {
  const tokens = marked.lexer(prepared);
  return tokens.map((token) => ({ source: token.raw, html: marked.parser([token]).replaceAll(TAB, "\t") }));
}
