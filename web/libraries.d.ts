// What the page uses of the packaged libraries, which index.html loads as globals.

declare namespace marked {
  interface Token {
    type: string;
    raw: string;
  }
  class Tokenizer {
    emStrong(rest: string, masked: string, previous: string): Token | undefined;
  }
  function use(options: object): void;
  function lexer(text: string): Token[];
  function parser(tokens: Token[]): string;
}

declare namespace DOMPurify {
  function sanitize(html: string, options: { RETURN_DOM_FRAGMENT: true; [option: string]: unknown }): DocumentFragment;
}

declare namespace hljs {
  function getLanguage(name: string): object | undefined;
  function highlight(language: string, code: string, ignoreIllegal: boolean): { value: string };
}

declare namespace katex {
  function render(tex: string, target: HTMLElement, options: object): void;
}
