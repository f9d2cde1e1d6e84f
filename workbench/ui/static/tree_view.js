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

export default view("wb-tree", ({ model, root, watch, picks }) => {
  const scopes = treeRows("Scopes", {
    onPick: ({ key, node }) => picks.pick({ key, node: node ?? null }),
    onToggle: ({ key }) => send(model, "toggle", { key }),
  });
  const expression = treeRows("Expression", {
    onPick: ({ key, node }) => picks.pick({ key, node }, "pick_operand"),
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

  const showScopes = () => {
    const state = model.get("scopes");
    upper.classList.toggle("wb-untimed", !state.timed);
    note.textContent = state.note;
    scopes.show(state);
  };
  const showExpression = () => {
    const state = model.get("expression");
    lower.hidden = !state.rows.length;
    expression.show(state);
  };
  watch("scopes", () => picks.whenAnswered(showScopes));
  watch("expression", () => picks.whenAnswered(showExpression));
});
