// The inspector (see inspector.py, and inspection.py for what it is given).

import { button, fill, h, swatch } from "./dom.js";
import { send } from "./messages.js";
import { view } from "./view.js";

/** Heights are square roots, so that thin tails can still be seen. */
function histogram(counts, [low, high]) {
  const tallest = Math.max(...counts);
  const bar = (count) =>
    h("i", { style: `height: ${count && Math.max(3, 100 * Math.sqrt(count / tallest))}%` });
  const title = "From the least value to the greatest. Heights are square roots of counts.";
  return [
    h("div.wb-histogram", { role: "img", title }, counts.map(bar)),
    h("div.wb-limits.wb-muted", h("span", low), h("span", high)),
  ];
}

export default view("wb-inspector", ({ model, root, watch }) => {
  const header = h("div.wb-subject");
  const body = h("div.wb-sections");
  const scroller = h("div.wb-scroll", { tabIndex: -1 }, header, body);
  root.append(scroller);
  const closed = new Set();

  function fact({ label, value, note, detail, node, stage, step, family, alarm }) {
    let onclick;
    if (node !== undefined) onclick = () => send(model, "node", { id: node, stage });
    else if (step !== undefined && model.get("is_joined"))
      onclick = () => send(model, "step", { index: step });
    const isName = node !== undefined;
    return h(`${onclick ? "button" : "div"}.wb-fact${alarm ? ".wb-alarm" : ""}`, { onclick }, [
      label && h("span.wb-fact-label", family && swatch(family), label),
      value && h("span.wb-fact-value", value),
      note &&
        h(`span.wb-fact-note${isName ? ".wb-clip.wb-tail" : ""}`, { title: note }, h("bdi", note)),
      detail && h("span.wb-fact-note", detail),
    ]);
  }

  /** The first rows, and a button that gives way to the rest. */
  function facts(rows, first) {
    if (rows.length <= first + 1) return rows.map(fact);
    const onclick = () => {
      more.replaceWith(...rows.slice(first).map(fact));
      scroller.focus({ preventScroll: true });
    };
    const label = h("span.wb-fact-label", `Show ${rows.length - first} more`);
    const more = h("button.wb-fact", { onclick }, label);
    return [rows.slice(0, first).map(fact), more];
  }

  function section({ title, rows, first, histogram: counts, limits, button: action }) {
    const ontoggle = ({ target }) => (target.open ? closed.delete(title) : closed.add(title));
    const offered = action && (action[1] !== "open_kernel" || model.get("is_joined"));
    return h("details", { open: !closed.has(title), ontoggle, "data-section": title }, [
      h(
        "summary",
        title.split(/(NaN)/).map((part) => (part === "NaN" ? h("abbr", part) : part)),
      ),
      counts?.length > 0 && histogram(counts, limits),
      facts(rows, first),
      offered && button(action[0], "", () => send(model, action[1])),
    ]);
  }

  watch("details", ({ title, name, about, place, family, sections = [] }) => {
    const hadFocus = root.contains(document.activeElement);
    // Computed values that need attention come first, so those too start from the top.
    const subject = `${title} ${name} ${sections[0]?.title}`;
    if (header.dataset.subject !== subject) scroller.scrollTop = 0;
    header.dataset.subject = subject;
    fill(header, [
      h("h3", family && swatch(family), title),
      name &&
        h(
          "div.wb-mono.wb-subject-name",
          name.split(/(?<=[/.])/).map((part) => [part, h("wbr")]),
        ),
      place && h("div.wb-place", place),
      about && h("div.wb-muted", about),
    ]);
    fill(body, sections.map(section));
    if (hadFocus) scroller.focus({ preventScroll: true });
  });
});
