// The builder's side panel: the selected node's fields, or else help (see builder/panel.py).

import { button, fill, h, iconButton } from "./dom.js";
import { send } from "./messages.js";

const HELP = [
  ["Add", "click an op, or press A and type"],
  ["Connect", "drag from one box to another"],
  ["Edit", "click a box; Enter goes to its fields"],
  ["Weights", "W fills the open operands"],
  ["Select more", "Shift and click"],
];
let lists = 0; // a datalist is found by an id, which the whole page shares

export function nodeForm({ model, mirror }, onLeave) {
  const element = h("div.wb-form");
  const opNames = model.get("palette").map((entry) => entry.name);
  let isRefilling = false;

  function control(form, field, commit, suggestions) {
    const { key, value, options, fixed, hint, problem } = field;
    const shared = { "data-field": key, "aria-label": field.name, disabled: Boolean(fixed) };
    if (typeof value === "boolean") {
      return h("input", {
        ...shared,
        type: "checkbox",
        checked: value,
        onchange: (e) => commit(e.target.checked),
      });
    }
    if (options) {
      const items = options.map((option) => h("option", { selected: option === value }, option));
      return h("select.wb-input", { ...shared, onchange: (e) => commit(e.target.value) }, items);
    }
    // Not `onchange`: text that `show` carried over to a new field would never raise it.
    const finish = () => {
      if (isRefilling || input.value === input.dataset.sent) return;
      input.dataset.sent = input.value;
      commit(input.value);
    };
    const onkeydown = (event) => {
      if (event.key === "Enter") finish();
      if (event.key !== "Escape") return;
      event.stopPropagation();
      input.value = input.dataset.sent;
      ask("drop_text", { node: form.node, key });
      onLeave();
    };
    const text = {
      type: "text",
      value,
      placeholder: hint,
      title: value,
      spellcheck: false,
      autocomplete: "off",
      "aria-invalid": Boolean(problem),
    };
    const input = h("input.wb-input", {
      ...shared,
      ...text,
      onblur: finish,
      onchange: finish,
      onkeydown,
    });
    input.dataset.sent = input.value;
    if (!suggestions) return input;
    const list = h(
      "datalist",
      { id: `wb-list-${Date.now()}-${lists++}` },
      suggestions.map((value) => h("option", { value })),
    );
    input.setAttribute("list", list.id);
    return [input, list];
  }

  function fieldRow(form, field) {
    const commit = (value) => ask("edit", { node: form.node, field: field.name, value });
    const suggestions = field.name === "op" ? opNames : field.suggestions;
    const entry = h("div.wb-entry", control(form, field, commit, suggestions));
    return [label(field.name), entry, refusal(field)];
  }

  function operandRows(form, operand) {
    const { position, source, name } = operand;
    const commit = (text) => ask("operand", { node: form.node, position, text });
    const action =
      source === null
        ? iconButton("plus", `New constant for ${name}`, () =>
            ask("fill", { node: form.node, position }),
          )
        : iconButton("up", `Go to ${name}`, () => send(model, "reveal", { node: source }));
    const entry = h("div.wb-entry", control(form, operand, commit, form.sources), action);
    entry.classList.toggle("wb-missing", operand.missing);
    const type = operand.type && h("div.wb-type.wb-mono.wb-muted", operand.type);
    return [label(name), entry, refusal(operand) || type];
  }

  function fields(form) {
    const section = (title, rows) =>
      rows.length > 0 && [h("div.wb-heading", title), h("div.wb-rows", rows)];
    const [name, ...rest] = form.fields.map((field) => fieldRow(form, field));
    return [
      h("div.wb-title.wb-clip", form.title),
      h("div.wb-muted", form.about),
      form.problem && h("div.wb-problem", { role: "alert" }, form.problem),
      form.types.map((type) => h("div.wb-result.wb-mono", `→ ${type}`)),
      section(
        "operands",
        form.operands.map((operand) => operandRows(form, operand)),
      ),
      section("settings", [...rest, name]),
    ];
  }

  function overview({ count }, { problems, errors }) {
    const link = ({ node, name, problem }) =>
      h(
        "div.wb-problem",
        h("button.wb-link", { onclick: () => send(model, "reveal", { node }) }, name),
        `: ${problem}`,
      );
    if (count > 1) {
      return [
        h("div.wb-title", `${count.toLocaleString("en")} nodes`),
        h(
          "p.wb-muted",
          "Cut out keeps these nodes, all that lie between them, and their constants.",
        ),
        button("Cut out", "Keep only the selection", () => send(model, "cut")),
      ];
    }
    const help = HELP.map(([what, how]) => h("p", h("b", what), h("br"), h("span.wb-muted", how)));
    return errors ? [h("div.wb-title", "Errors"), problems.map(link)] : help;
  }

  const controls = (selector = "[data-field]") =>
    /** @type {HTMLInputElement[]} */ ([...element.querySelectorAll(selector)]);

  /** Keeps the focus, and whatever is being typed, when Python answers an earlier edit. */
  function show() {
    const [form, status] = [model.get("form"), model.get("status")];
    const old = controls("input, select, button").find((each) => each === document.activeElement);
    const isSameNode = element.dataset.node === String(form.node);
    const isUnsent = old?.type === "text" && old.value !== old.dataset.sent;
    // The selection was moved from elsewhere while the user typed. The text goes to its own node.
    if (isUnsent && !isSameNode) return old.blur();
    isRefilling = true;
    fill(element, "node" in form ? fields(form) : overview(form, status));
    isRefilling = false;
    element.dataset.node = form.node;
    if (!old) return;
    const now = isSameNode && controls().find((each) => each.dataset.field === old.dataset.field);
    if (!now) return onLeave();
    if (isUnsent) now.value = old.value;
    now.focus({ preventScroll: true });
    if (now.type === "text" && now.value === old.value)
      now.setSelectionRange(old.selectionStart, old.selectionEnd);
  }
  const ask = mirror(["form", "status"], show);

  const focus = () => {
    const [first] = [...controls(".wb-missing input"), ...controls("input[type=text]:enabled")];
    first?.focus({ preventScroll: true });
    first?.select();
  };
  return { element, focus };
}

function refusal({ problem }) {
  return problem && h("div.wb-problem.wb-refusal", { role: "alert" }, problem);
}

function label(name) {
  return h("span.wb-muted.wb-clip", { title: name }, name);
}
