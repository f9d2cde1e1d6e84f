// The builder's list of ops (see builder/catalog.py).

import { fill, h, swatch } from "./dom.js";

export const DRAGGED_OP = "application/x-workbench-op";
const TERMINALS = [
  { name: "Input", about: "An input of the graph." },
  { name: "Constant", about: "Weights, or other fixed numbers." },
  { name: "Output", about: "Makes the selected node an output." },
].map((entry) => ({ ...entry, group: "graph", role: "border" }));
const COMMON = [
  "MatMul",
  "Convolution",
  "Add",
  "Multiply",
  "Relu",
  "Softmax",
  "MaxPool",
  "LayerNorm",
  "Reshape",
  "Transpose",
];

/** `onAdd(name, insert)` hears a click or Enter; `onLeave()` hears Escape. */
export function palette(ops, { onAdd, onLeave }) {
  const common = COMMON.flatMap((name) => ops.filter((entry) => entry.name === name));
  const entries = [...TERMINALS, ...common.map((entry) => ({ ...entry, group: "common" })), ...ops];
  const list = h("div.wb-scroll", { role: "listbox", "aria-label": "Ops" });
  let [found, active] = [entries, 0];

  const item = (entry, index) =>
    h(
      "div.wb-op",
      {
        role: "option",
        draggable: true,
        title:
          `${entry.about}\nIt follows the selected node. With Shift, it takes over that node's users.`.trim(),
        "aria-selected": Boolean(search.value) && index === active,
        onclick: (event) => onAdd(entry.name, event.shiftKey),
        ondragstart: (event) => event.dataTransfer.setData(DRAGGED_OP, entry.name),
      },
      [swatch(entry.role), h("span.wb-clip", entry.name)],
    );
  const heading = (entry, index) =>
    !search.value && entry.group !== found[index - 1]?.group && h("div.wb-heading", entry.group);
  const show = () => {
    const rows = found.map((entry, index) => [heading(entry, index), item(entry, index)]);
    fill(list, rows.length ? rows : h("div.wb-empty", "No such op"));
    list.querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
  };
  const filter = () => {
    [found, active] = [
      search.value.trim() ? matches([...TERMINALS, ...ops], search.value) : entries,
      0,
    ];
    show();
  };

  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      active = Math.min(Math.max(active + step, 0), found.length - 1);
      show();
    } else if (event.key === "Enter" || event.key === "Escape") {
      if (event.key === "Escape") onLeave();
      else if (search.value && found[active]) onAdd(found[active].name, event.shiftKey);
      search.value = "";
      filter();
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  };
  const search = h("input.wb-input", {
    placeholder: "Add an op (A)",
    "aria-label": "Add an op",
    oninput: filter,
    onkeydown,
  });
  show();
  return {
    element: h("div.wb-palette", search, list),
    focus: () => search.focus({ preventScroll: true }),
  };
}

/** Names that begin with the query come first, the shortest before the others. */
function matches(entries, text) {
  const query = text.trim().toLowerCase();
  const rank = ({ name, group, about }) => {
    const at = name.toLowerCase().indexOf(query);
    if (at >= 0) return (at ? 100 : 0) + name.length;
    return `${group} ${about}`.toLowerCase().includes(query) ? 200 : Infinity;
  };
  return entries.filter((entry) => rank(entry) < Infinity).sort((a, b) => rank(a) - rank(b));
}
