// The tree view (see tree_view.py).

import { h } from "./dom.js";
import { send } from "./messages.js";
import { treeRows } from "./tree_rows.js";
import { view } from "./view.js";

const heading = (title, ...columns) =>
  h(
    "div.wb-row.wb-tree-heading",
    h("span.wb-row-name", title),
    columns.map((name) => h("span.wb-cell", name)),
  );

export default view("wb-tree", ({ model, root, watch }) => {
  const scopes = treeRows("Scopes", {
    onPick: ({ key, node }) => send(model, "pick", { key, node: node ?? null }),
    onToggle: ({ key }) => send(model, "toggle", { key }),
  });
  const expression = treeRows("Expression", {
    onPick: ({ key, node }) => send(model, "pick_operand", { key, node }),
    onToggle: ({ key }) => send(model, "toggle_operand", { key }),
  });
  const note = h("div.wb-note.wb-muted");
  const upper = h(
    "div.wb-scopes",
    heading("Scope", "Nodes", "Weights", "FLOPs", "Time"),
    scopes.element,
    note,
  );
  const lower = h(
    "div.wb-expression",
    heading("Expression of the selected value", "Shape"),
    expression.element,
  );
  root.append(upper, lower);

  watch("scopes", (state) => {
    upper.classList.toggle("wb-untimed", !state.timed);
    note.textContent = state.note;
    scopes.show(state);
  });
  watch("expression", (state) => {
    lower.hidden = !state.rows.length;
    expression.show(state);
  });
});
