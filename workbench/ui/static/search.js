// The search field and its list of hits. Python does the searching (see search.py).

import { fill, h, swatch } from "./dom.js";
import { send, update } from "./messages.js";

const TYPING_PAUSE = 120;

export function searchField({ model, watch }, leave) {
  const field = h("input.wb-input", {
    type: "search",
    placeholder: "Search node, tensor, op, shape, attribute",
    title: "For example: query op:MatMul, 128x384, strides=2,2. Press / to come here.",
    "aria-label": "Search",
    spellcheck: false,
  });
  const count = h("span.wb-muted.wb-search-count");
  // Pressing a hit must not take the focus, or the list would close before the click.
  const list = h("div.wb-hits", {
    role: "listbox",
    onmousedown: (event) => event.preventDefault(),
  });
  let timer = null;

  field.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => update(model, { query: field.value }), TYPING_PAUSE);
    list.hidden = false;
  };
  field.onfocus = () => (list.hidden = false);
  field.onblur = () => (list.hidden = true);
  field.onkeydown = (event) => {
    const by = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") leave();
    else if (!by) return;
    else {
      clearTimeout(timer);
      send(model, "next_hit", { by, query: field.value });
      list.hidden = event.key === "Enter";
    }
    event.preventDefault();
    event.stopPropagation();
  };

  watch("query", (query) => {
    if (document.activeElement !== field) field.value = query;
  });
  watch("hit_list", ({ total, current, first, query, rows = [] }) => {
    const position = current === null ? "" : `${current + 1} of `;
    count.textContent = total === undefined ? "" : `${position}${total.toLocaleString()}`;
    const row = ({ op, family, name, shape, inside }, offset) => {
      const index = first + offset;
      const onclick = () => {
        send(model, "hit", { index, query });
        leave();
      };
      return h("div.wb-hit", { role: "option", "aria-selected": index === current, onclick }, [
        swatch(family),
        h("b", op),
        h("span.wb-grow.wb-clip.wb-tail", { title: name }, h("bdi", name)),
        inside && h("span.wb-hit-place", `in ${inside}`),
        h("span.wb-muted.wb-clip.wb-hit-shape", shape),
      ]);
    };
    fill(list, total === 0 ? h("div.wb-hit.wb-muted", "No node matches.") : rows.map(row));
    list.querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
  });
  list.hidden = true;
  return {
    element: h("div.wb-search", field, count),
    list,
    focus: () => field.select(),
    dispose: () => clearTimeout(timer),
  };
}
