// The Source view (see source_view.py).

import { button, fill, h } from "./dom.js";
import { send } from "./messages.js";
import { view } from "./view.js";

const NO_LINES =
  "This model has no lines of Python. Torch's own exporter stores them, unless dynamo=False, " +
  "and so does building a graph by hand.";
const STORED = "Only the stored lines: the file is not on this machine, or has changed.";

export default view("wb-source", ({ model, root, watch }) => {
  const files = h("select.wb-input", {
    "aria-label": "File",
    onchange: () => send(model, "open", { index: files.selectedIndex }),
  });
  const note = h("span.wb-muted.wb-clip.wb-grow");
  const wrong = button("Wrong line", "Go to the first wrong line", () => send(model, "wrong"));
  const slowest = button("Slowest line", "Go to the slowest line", () => send(model, "slowest"));
  const bar = h("div.wb-bar", files, note, wrong, slowest);
  const page = h("div.wb-scroll.wb-mono.wb-listing");
  const foot = h("div.wb-line-details", { role: "status" });
  root.append(bar, page, foot);

  function row({ line, code, time, heat, error, is_wrong: isWrong }) {
    const style = heat ? `background: var(--wb-${heat[0]}); color: var(--wb-${heat[1]})` : "";
    const title = time && !heat ? "The time of the lines that this one calls" : undefined;
    const cells = [
      h("span.wb-line-time", { style, title }, time),
      h(`span.wb-line-error${isWrong ? ".wb-is-wrong" : ""}`, isWrong && "✗ ", error),
      h("span.wb-line-number", line),
      h("span.wb-line-code", code),
    ];
    if (time === undefined) return h("div.wb-source-line", cells);
    const onclick = () => send(model, "pick", { line });
    return h("button.wb-source-line", { type: "button", "data-line": line, onclick }, cells);
  }

  function reveal() {
    const target = page.querySelector('[aria-pressed="true"]') ?? page.querySelector("button");
    if (!(target instanceof HTMLElement)) return;
    const top = target.offsetTop - page.scrollTop;
    if (top < 0 || top > page.clientHeight - target.offsetHeight) {
      page.scrollTop = target.offsetTop - page.clientHeight / 3;
    }
  }

  function mark() {
    const { lines, title, remark, kernels, more } = model.get("marks");
    for (const each of page.querySelectorAll("button")) {
      each.setAttribute("aria-pressed", String(lines.includes(Number(each.dataset.line))));
    }
    const link = ({ name, time, node }) =>
      button(`${name} · ${time}`, "Go to this kernel", () => send(model, "kernel", { node }));
    fill(
      foot,
      title ? h("b", title) : h("span.wb-muted", "Pick a line to select its slowest node."),
      remark && h("span.wb-is-wrong", remark),
      kernels.map(link),
      more > 0 && h("span.wb-muted", `and ${more} more`),
    );
    reveal();
  }

  watch("listing", (listing) => {
    bar.hidden = foot.hidden = !listing.files.length;
    fill(
      files,
      listing.files.map((name) => h("option", name)),
    );
    files.selectedIndex = listing.index;
    note.textContent = listing.is_stored ? STORED : listing.path;
    note.title = listing.path;
    wrong.hidden = !listing.has_wrong;
    slowest.hidden = !listing.is_timed;
    const heading = h(
      "div.wb-source-line.wb-source-heading",
      h("span.wb-line-time", "Time"),
      h("span.wb-line-error", "Error"),
    );
    fill(page, bar.hidden ? h("div.wb-empty", NO_LINES) : [heading, listing.rows.map(row)]);
    mark();
  });
  watch("marks", mark);

  // A tab that is out of sight cannot scroll.
  const resizes = new ResizeObserver(reveal);
  resizes.observe(page);
  return () => resizes.disconnect();
});
