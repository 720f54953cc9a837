// TeX between dollars or backslashed brackets, as MathML, which needs no fonts of its own.

/** As in TeX, it has no blank line, so a stray opening cannot swallow paragraphs. */
const DISPLAYED = String.raw`\$\$((?:(?!\n\n)[^$]){1,4000})\$\$|\\\[((?:(?!\n\n|\\\])[^]){1,4000})\\\]`;
/** A lone dollar opens before a character, and closes after one and before no digit: "$5 and $6" is money. */
const IN_TEXT = String.raw`\\\((.{1,1000}?)\\\)|\$(?!\s)([^$\n\x60]{1,1000})(?<![\s\\])\$(?!\d)`;

const INLINE = new RegExp(`^(?:${DISPLAYED}|${IN_TEXT})`);
/** On lines of its own, where Markdown would take a minus for a list or an equals sign for a heading. */
const BLOCK = new RegExp(`^ {0,3}(?:${DISPLAYED}) *(?:\n|$)`);

/**
 * Extensions of marked, which leave the TeX in a span for `typeset`.
 * @param {(text: string) => string} escapeHtml
 */
export function mathSyntax(escapeHtml) {
  /** @type {(level: string, pattern: RegExp, opening: RegExp) => object} */
  const extension = (level, pattern, opening) => ({
    name: `${level}Math`,
    level,
    /** @param {string} text */
    start: (text) => opening.exec(text)?.index,
    /** @param {string} text */
    tokenizer(text) {
      const match = pattern.exec(text);
      if (!match) return undefined;
      const displayed = match[1] ?? match[2];
      return { type: `${level}Math`, raw: match[0], tex: displayed ?? match[3] ?? match[4], displayed };
    },
    /** @param {{tex: string, displayed?: string}} token */
    renderer: ({ tex, displayed }) => `<span class="math ${displayed ? "display" : ""}">${escapeHtml(tex)}</span>`,
  });
  return [extension("inline", INLINE, /\$|\\[([]/), extension("block", BLOCK, /\n {0,3}(?:\$\$|\\\[) *\n/)];
}

/**
 * TeX that KaTeX cannot read stays as it was written.
 * @param {HTMLElement} span
 */
export function typeset(span) {
  const tex = span.textContent ?? "";
  try {
    katex.render(tex, span, { output: "mathml", displayMode: span.matches(".display"), strict: false, maxSize: 20 });
  } catch {
    span.textContent = tex;
  }
}
