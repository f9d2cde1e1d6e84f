// An editor for OpenCL C: a transparent text area over a highlighted copy of its text.

import { fill, h } from "./dom.js";

const INDENT = "    ";
const KEYWORDS =
  "break|case|const|constant|continue|default|do|else|enum|for|global|goto|if|inline|kernel|" +
  "local|private|restrict|return|sizeof|static|struct|switch|typedef|volatile|while|__\\w+";
const TYPES = "void|bool|size_t|(?:u?(?:char|short|int|long)|half|float|double)(?:2|3|4|8|16)?";
const TOKEN = new RegExp(
  [
    "(?<comment>//.*|/\\*[^]*?(?:\\*/|$(?![^])))",
    '(?<literal>"(?:\\\\.|[^"\\\\\\n])*"|\\b\\d[\\w.]*)',
    `(?<keyword>^[ \\t]*#[ \\t]*\\w+|\\b(?:${KEYWORDS})\\b)`,
    `(?<type>\\b(?:${TYPES})\\b)`,
    "(?<macro>\\b[A-Z][A-Z\\d_]*\\b)",
  ].join("|"),
  "gm",
);

function highlighted(text) {
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    pieces.push(text.slice(end, match.index), h(`span.wb-code-${kind}`, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, `${text.slice(end)}\n`];
}

export class CodeEditor {
  /** `onInput` follows every change by the user, and `onRun` Ctrl+Enter. */
  constructor({ onInput, onRun }) {
    this.numbers = h("pre.wb-code-numbers", { "aria-hidden": "true" });
    this.marks = h("div.wb-code-marks");
    this.colours = h("pre.wb-code-colours", { "aria-hidden": "true" });
    this.input = h("textarea.wb-code-input", {
      "aria-label": "Kernel source",
      spellcheck: false,
      autocapitalize: "off",
      wrap: "off",
      oninput: () => {
        this.markErrors([]);
        this.paint();
        onInput();
      },
      onkeydown: (event) => this.handleKey(event, onRun),
      // The outer box scrolls both layers. If this scrolled, it would slip off its colours.
      onscroll: () => this.input.scrollTo(0, 0),
    });
    const page = h("div.wb-code-page", this.marks, this.colours, this.input);
    this.element = h("div.wb-code", h("div.wb-code-sheet", this.numbers, page));
  }

  get text() {
    return this.input.value;
  }

  set text(text) {
    if (text === this.input.value) return;
    this.input.value = text;
    this.markErrors([]);
    this.paint();
  }

  paint() {
    fill(this.colours, highlighted(this.text));
    this.numbers.textContent = this.text
      .split("\n")
      .map((_, index) => index + 1)
      .join("\n");
  }

  /** Each of `errors` has a `line`, counted from 1, and a `message`. */
  markErrors(errors) {
    const lines = this.text.split("\n");
    const firstOfLine = new Map(errors.toReversed().map(({ line, message }) => [line, message]));
    fill(
      this.marks,
      [...firstOfLine].map(([line, message]) => {
        const style = `top: calc(${line - 1} * var(--wb-code-line))`;
        const indent = `margin-left: ${(lines[line - 1]?.length ?? 0) + 3}ch`;
        return h(
          "div.wb-code-mark",
          { style, "data-line": line },
          h("span", { style: indent }, message),
        );
      }),
    );
  }

  /** Scrolls so that a line is near the top. */
  reveal(line, linesAbove = 1) {
    const { lineHeight, paddingTop } = getComputedStyle(this.input);
    this.element.scrollTo(
      0,
      (line - 1 - linesAbove) * parseFloat(lineHeight) + parseFloat(paddingTop),
    );
  }

  moveCaret(line, column) {
    const before = this.text.split("\n").slice(0, line - 1);
    const at = before.reduce((sum, text) => sum + text.length + 1, column - 1);
    this.input.focus({ preventScroll: true });
    this.input.setSelectionRange(at, at);
    this.reveal(line, 5);
  }

  handleKey(event, onRun) {
    const start = this.text.lastIndexOf("\n", this.input.selectionStart - 1) + 1;
    const line = this.text.slice(start, this.input.selectionStart);
    const isCaret = this.input.selectionStart === this.input.selectionEnd;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey || event.shiftKey)) onRun();
    else if (event.key === "Enter")
      this.type(`\n${line.match(/^ */)[0]}${line.endsWith("{") ? INDENT : ""}`);
    else if (event.key === "Tab" && !event.shiftKey && isCaret) this.type(INDENT);
    else return;
    event.preventDefault();
  }

  /** Unlike setting the value, this keeps the browser's undo history. */
  type(text) {
    document.execCommand("insertText", false, text);
  }
}
