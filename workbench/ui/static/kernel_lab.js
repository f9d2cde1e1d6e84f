// The kernel lab: a list of kernels, an editor, and the last verdict (see kernel_lab.py).

import { CodeEditor } from "./code_editor.js";
import { button, fill, h, swatch } from "./dom.js";
import { send } from "./messages.js";
import { view } from "./view.js";

const MOST_ROWS = 500;

const isSame = (one, other) => ["source", "work", "group"].every((key) => one[key] === other[key]);

function kernelList(model, onPick) {
  const rows = h("div.wb-scroll", { role: "listbox", "aria-label": "Kernels" });
  const filter = h("input.wb-input.wb-grow", { type: "search", placeholder: "Filter kernels" });
  const row = (kernel, position) =>
    h(
      "button.wb-lab-row",
      {
        type: "button",
        role: "option",
        title: kernel.origins.join("\n"),
        "aria-selected": position === model.get("shown").position,
        onclick: () => onPick(position),
      },
      h("span.wb-clip", swatch(kernel.role), kernel.name, kernel.is_edited && h("i", "edited")),
      h("span.wb-clip.wb-tail.wb-muted", h("bdi", kernel.node)),
    );
  const draw = () => {
    const wanted = filter.value.toLowerCase();
    const matches = [...model.get("listing").entries()].filter(([, { name, node, origins }]) =>
      [name, node, ...origins].join(" ").toLowerCase().includes(wanted),
    );
    const { position: current } = model.get("shown");
    const shown = matches.filter(([position], index) => index < MOST_ROWS || position === current);
    const hidden = matches.length - shown.length;
    const note = hidden
      ? `${hidden} more: filter to find them`
      : !shown.length && "No kernel matches";
    fill(
      rows,
      shown.map(([position, kernel]) => row(kernel, position)),
      note && h("div.wb-empty", note),
    );
    const selected = rows.querySelector('[aria-selected="true"]');
    const top = (selected?.offsetTop ?? 0) - rows.scrollTop;
    if (top < 0 || top > rows.clientHeight - 30) rows.scrollTop += top - rows.clientHeight / 3;
  };
  filter.oninput = draw;
  return { element: h("div.wb-lab-list", h("div.wb-bar", filter), rows), draw };
}

/** The menus that choose the node's candidate and its options. */
function menus(shown, onChoose) {
  const menu = (label, current, values, choose) => {
    const options = values.map((value) =>
      h(
        "option",
        { selected: String(value) === String(current) },
        value === 0 ? "auto" : String(value),
      ),
    );
    const onchange = ({ target }) => choose(values[target.selectedIndex]);
    return h(
      "label",
      h("span.wb-muted", label),
      h("select.wb-input", { onchange, "aria-label": label }, options),
    );
  };
  const options = Object.entries(shown.options);
  const chosen = Object.fromEntries(options.map(([name, [current]]) => [name, current]));
  const names = shown.alternatives.map(({ name }) => name);
  return [
    names.length > 0 && menu("kernel", shown.candidate, names, (name) => onChoose(name, {})),
    options.map(([name, [current, values]]) =>
      menu(name, current, values, (value) =>
        onChoose(shown.candidate, { ...chosen, [name]: value }),
      ),
    ),
  ];
}

function alternativesTable({ alternatives }) {
  const line = (tag, ...cells) =>
    h(
      "tr",
      cells.map((cell) => h(tag, cell)),
    );
  const rows = alternatives.map(({ name, family, description, declined }) =>
    line(
      "td",
      h(declined ? "span.wb-mono" : "b.wb-mono", { title: description }, name),
      family,
      declined ? `No: ${declined}.` : `Yes. ${description}`,
    ),
  );
  return (
    rows.length > 0 && h("table.wb-table", line("th", "Candidate", "Family", "Does it run?"), rows)
  );
}

function registerUse(builds) {
  const describe = ({ name, gpu, lanes, live_registers, registers, spilled_bytes }) =>
    h(
      "span",
      { title: `ocloc -device ${gpu}: SIMD${lanes}` },
      h("span.wb-muted", `${name} `),
      `${live_registers ?? "?"} of ${registers}, `,
      spilled_bytes ? h("b.wb-lab-bad", `${spilled_bytes} bytes spilled`) : "no spills",
    );
  return (
    builds.length > 0 &&
    h("div.wb-lab-registers", "Live registers on Intel GPUs:", builds.map(describe))
  );
}

function verdictOf(result, onJump) {
  if (!result.verdict) return null;
  const tone = result.verdict === "right" ? "wb-lab-good" : "wb-lab-bad";
  const heading = result.verdict[0].toUpperCase() + result.verdict.slice(1);
  const error = ({ line, column, message }) =>
    h(
      "div",
      h("button.wb-link", { type: "button", onclick: () => onJump(line, column) }, `Line ${line}`),
      ": ",
      message,
    );
  const isLog = result.verdict === "not built";
  return h(
    "div.wb-lab-verdict",
    { role: "status", "data-verdict": result.verdict },
    h("div", h(`b.${tone}`, `${heading}. `), result.detail),
    result.diagnostics.map(error),
    result.measurements.map((line) => h("div", line)),
    result.log &&
      h(
        "details",
        { open: !isLog },
        h("summary", isLog ? "Build log" : "Printed"),
        h("pre.wb-mono", result.log),
      ),
  );
}

export default view("wb-lab", ({ model, root, watch }) => {
  const draft = () => ({ source: editor.text, work: work.value, group: group.value });
  const act = (action, more = {}) => send(model, action, { draft: draft(), ...more });
  const onRun = () => model.get("busy") || act("try");
  const keep = () => act("keep");
  const editor = new CodeEditor({ onInput: () => enable(), onLeave: keep, onRun });
  const field = (label, placeholder) =>
    h("input.wb-input.wb-lab-size", {
      "aria-label": label,
      placeholder,
      oninput: () => enable(),
      onchange: keep,
      onkeydown: ({ key }) => key === "Enter" && onRun(),
    });
  const [work, group] = [field("Work size", ""), field("Group size", "any")];
  const run = button("Try", "Build, check and time this in another process (Ctrl+Enter)", onRun);
  const accept = button("Accept", "Put this into the executable", () => send(model, "accept"));
  const revert = button("Revert", "Go back to the original kernel", () => send(model, "revert"));
  const count = button("Registers", "Register use and spills on Intel GPUs", () => act("count"));
  const why = button("Why this kernel?", "What each candidate said", () => {
    reasons.hidden = !reasons.hidden;
    why.setAttribute("aria-pressed", !reasons.hidden);
    report.scrollTop = reasons.hidden ? 0 : reasons.offsetTop;
  });
  let replaced = null;
  const restore = button("Restore my text", "Bring back the text that was replaced", () => {
    [editor.text, replaced] = [replaced, null];
    keep();
    enable();
  });
  run.classList.add("wb-primary");
  const list = kernelList(model, (position) => act("select", { position }));
  const [title, choices, state] = [
    h("div.wb-grow.wb-clip"),
    h("div.wb-lab-menus"),
    h("span.wb-grow.wb-muted"),
  ];
  const [outcome, registers, reasons] = [h("div"), h("div"), h("div", { hidden: true })];
  const sizes = [
    h("label", h("span.wb-muted", "work"), work),
    h("label", h("span.wb-muted", "group"), group),
  ];
  const report = h("div.wb-lab-report", outcome, registers, reasons);
  const main = h(
    "div.wb-lab-main",
    h("div.wb-bar", title, count, why),
    h("div.wb-bar", choices, sizes),
    editor.element,
    h("div.wb-bar.wb-lab-actions", run, accept, revert, restore, state),
    report,
  );
  root.append(h("div.wb-lab-body", list.element, main));

  function enable() {
    const [shown, result, isBusy] = [model.get("shown"), model.get("result"), !!model.get("busy")];
    const isChanged = !isSame(draft(), shown.running);
    const isTried = !!result.draft && isSame(draft(), result.draft);
    run.disabled = count.disabled = isBusy;
    accept.disabled = !(isChanged && isTried && result.verdict === "right");
    revert.disabled = isBusy || !(isChanged || shown.is_edited);
    restore.hidden = replaced === null;
    choices.querySelectorAll("select").forEach((menu) => (menu.disabled = isBusy));
    outcome.classList.toggle("wb-lab-stale", !isTried);
    const runs = `The executable runs ${shown.is_edited ? "your accepted edit" : "the original"}.`;
    state.textContent = isChanged ? `${isTried ? "Not accepted" : "Not tried"}. ${runs}` : runs;
  }

  let opened = null;
  const revealEntry = () => {
    const { draft, entry_offset } = model.get("shown");
    editor.reveal(draft.source.slice(0, entry_offset).split("\n").length);
    list.draw();
  };
  // Nothing can scroll until the widget is on the page.
  const observer = new ResizeObserver(() => {
    if (!root.clientHeight) return;
    revealEntry();
    observer.disconnect();
  });
  observer.observe(root);

  watch("listing", list.draw);
  watch("shown", (shown) => {
    // Revert and the menus replace the user's text, which must not be lost for good.
    const isSameKernel = opened?.position === shown.position;
    const isMine = isSameKernel && (opened.is_edited || editor.text !== opened.running.source);
    if (!isSameKernel) replaced = null;
    else if (isMine && editor.text !== shown.draft.source) replaced = editor.text;
    editor.text = shown.draft.source;
    [work.value, group.value] = [shown.draft.work, shown.draft.group];
    fill(title, h("b", shown.op), ` ${shown.node} `, h("span.wb-muted.wb-mono", shown.type));
    title.title = title.textContent;
    fill(
      choices,
      menus(shown, (name, options) => send(model, "choose", { name, options })),
    );
    fill(reasons, alternativesTable(shown));
    [count.hidden, why.hidden] = [!shown.has_ocloc, !shown.alternatives.length];
    if (!isSameKernel || opened.candidate !== shown.candidate) revealEntry();
    opened = shown;
    list.draw();
    enable();
  });
  watch("result", (result) => {
    const isCurrent = result.draft?.source === editor.text;
    // The launch sizes come back as they ran: rounded up to whole groups.
    if (isCurrent) [work.value, group.value] = [result.draft.work, result.draft.group];
    const errors = isCurrent ? result.diagnostics : [];
    fill(
      outcome,
      verdictOf(result, (line, column) => editor.moveCaret(line, column)),
    );
    report.scrollTop = 0;
    editor.markErrors(errors);
    if (errors.length) editor.reveal(errors[0].line, 5);
    enable();
  });
  watch("registers", (builds) => fill(registers, registerUse(builds)));
  watch("busy", enable);
  return () => observer.disconnect();
});
