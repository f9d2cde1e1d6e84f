// A list of indented rows that open and close, by mouse or with the arrow keys.

import { fill, h, icon, swatch } from "./dom.js";

export function treeRows(label, { onPick, onToggle }) {
  const element = h("div.wb-tree-rows.wb-scroll", {
    tabIndex: 0,
    role: "tree",
    "aria-label": label,
  });
  let state = { rows: [], current: "" };

  const pick = (row) => {
    if (!row) return;
    show({ ...state, current: row.key });
    onPick(row);
  };

  element.onkeydown = (event) => {
    const { rows, current } = state;
    const index = rows.findIndex((row) => row.key === current);
    const row = rows[index];
    const parent = () => rows.slice(0, index).findLast((other) => other.depth < row.depth);
    const action = {
      ArrowDown: () => pick(rows[index + 1]),
      ArrowUp: () => pick(rows[index - 1]),
      ArrowRight: () => (row?.open === false ? onToggle(row) : pick(rows[index + 1])),
      ArrowLeft: () => (row?.open ? onToggle(row) : row && pick(parent())),
      Enter: () => typeof row?.open === "boolean" && onToggle(row),
      Home: () => pick(rows[0]),
      End: () => pick(rows.at(-1)),
    }[event.key];
    if (!action || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  };

  function render(row) {
    const opens = typeof row.open === "boolean";
    const toggle = (event) => {
      event.stopPropagation();
      if (opens) onToggle(row);
    };
    const name = h("span.wb-row-name", { style: `padding-left: ${row.depth * 14}px` }, [
      h("span.wb-twisty", { onclick: toggle }, opens && icon(row.open ? "down" : "forward")),
      row.role && h("span.wb-muted", `${row.role} =`),
      row.family && swatch(row.family),
      h(row.family ? "span.wb-row-label" : "b.wb-clip", { title: row.label }, row.label),
      row.aside && h("span.wb-muted.wb-clip.wb-tail", { title: row.aside }, h("bdi", row.aside)),
    ]);
    const cells = row.cells.map(([text, share]) =>
      h("span.wb-cell", { style: `--share: ${share}` }, text),
    );
    return h(
      "div.wb-row",
      {
        role: "treeitem",
        "aria-level": row.depth + 1,
        "aria-expanded": opens ? row.open : undefined,
        "aria-selected": row.key === state.current,
        // The first click draws the rows afresh, so there would be no dblclick event.
        onclick: (event) => (event.detail === 2 ? toggle(event) : pick(row)),
      },
      name,
      cells,
    );
  }

  function show(next) {
    const moved = next.current !== state.current;
    state = next;
    fill(element, state.rows.map(render));
    const row = element.querySelector('[aria-selected="true"]');
    if (!moved || !(row instanceof HTMLElement)) return;
    const top = row.offsetTop;
    const lowest = top + row.offsetHeight - element.clientHeight;
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, lowest));
  }

  return { element, show };
}
