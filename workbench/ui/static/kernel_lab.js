// The kernel lab: a list of kernels, an editor, and the last verdict (see kernel_lab.py).

import { CodeEditor } from "./code_editor.js";
import { button, fill, h, setPressed, swatch } from "./dom.js";
import { send } from "./messages.js";
import { view } from "./view.js";

const MOST_ROWS = 500;

const isSame = (one, other) => ["source", "work", "group"].every((key) => one[key] === other[key]);

function kernelList(onPick) {
  const rows = h("div.wb-scroll", { role: "listbox", "aria-label": "Kernels" });
  const filter = h("input.wb-input.wb-grow", {
    type: "search",
    placeholder: "Filter kernels",
    oninput: () => draw(),
  });
  let [listing, current] = [[], ""];
  const row = ({ key, name, node, origins, role, marks }) =>
    h(
      "button.wb-lab-row",
      {
        type: "button",
        role: "option",
        value: key,
        title: origins.join("\n"),
        "aria-selected": key === current,
        onclick: () => onPick(key),
      },
      h(
        "span.wb-lab-name",
        swatch(role),
        h("span.wb-clip", name),
        marks.map((mark) => h("i", mark)),
      ),
      h("span.wb-clip.wb-tail.wb-muted", h("bdi", node)),
    );
  const draw = () => {
    const wanted = filter.value.toLowerCase();
    const matches = listing.filter(({ name, node, origins }) =>
      [name, node, ...origins].join(" ").toLowerCase().includes(wanted),
    );
    const shown = matches.filter(({ key }, index) => index < MOST_ROWS || key === current);
    const hidden = matches.length - shown.length;
    const note = hidden
      ? `${hidden} more: filter to find them`
      : !shown.length && "No kernel matches";
    const hadFocus = rows.contains(document.activeElement);
    fill(rows, shown.map(row), note && h("div.wb-empty", note));
    const selected = [...rows.querySelectorAll("button")].find(({ value }) => value === current);
    if (hadFocus) selected?.focus({ preventScroll: true });
    const top = (selected?.offsetTop ?? 0) - rows.scrollTop;
    if (top < 0 || top > rows.clientHeight - 30) rows.scrollTop += top - rows.clientHeight / 3;
  };
  const show = (kernels, key) => {
    if (kernels === listing && key === current) return;
    [listing, current] = [kernels, key];
    draw();
  };
  return { element: h("div.wb-lab-list", h("div.wb-bar", filter), rows), show, draw };
}

/** Texts that the user wrote for kernels which the executable no longer has. */
function setAside(texts, onTake, onDiscard) {
  const entry = ({ key, name, node, text }) =>
    h(
      "details.wb-lab-aside",
      h("summary", `Set aside: your text for ${name} of ${node}, which has changed or is gone`),
      button("Use here", "Put this text into the editor", () => onTake(key)),
      " ",
      button("Discard", "Forget this text", () => onDiscard(key)),
      h("pre.wb-mono", text),
    );
  return texts.map(entry);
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

function registerUse(builds, openGpu, onOpen) {
  const describe = (build) => {
    const { name, gpu, lanes, live_registers, registers, spilled_bytes, notable } = build;
    const isOpen = gpu === openGpu;
    const toggle = button("Assembly", `Intel's assembly for ${name}`, () =>
      onOpen(isOpen ? "" : gpu),
    );
    setPressed(toggle, isOpen);
    return h(
      "div.wb-lab-build",
      { title: `ocloc -device ${gpu} -options "${build.options}"` },
      toggle,
      h("span", h("b", gpu), h("span.wb-muted", ` ${name}`)),
      h("span", `SIMD${lanes}, ${live_registers ?? "?"} of ${registers} registers`),
      spilled_bytes ? h("b.wb-lab-bad", `${spilled_bytes} bytes spilled`) : h("span", "no spills"),
      h("span", [`${build.instructions.toLocaleString("en")} instructions`, ...notable].join(", ")),
    );
  };
  return builds.length > 0 && h("div.wb-lab-registers", builds.map(describe));
}

/** The instructions of the matrix and dot-product units are marked, as there are few among many. */
function markedAssembly(text) {
  return text
    .split(/\b(dpas|dp4a)\b/)
    .map((piece, index) => (index % 2 ? h("mark", piece) : piece));
}

function verdictOf(result, onJump) {
  if (!result.verdict) return null;
  const tone = { right: "wb-lab-good", "not checked": "wb-muted" }[result.verdict] ?? "wb-lab-bad";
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

export default view("wb-lab", ({ model, root, mirror }) => {
  // What is on screen. Messages name its kernel, which may no longer be the one that Python shows.
  /** @type {Record<string, any>} */
  let onScreen = {};
  const about = (args) => ({ kernel: onScreen.shown.key, ...args });
  const act = (action, args = {}) => ask(action, about(args));
  const draft = () => ({ source: editor.text, work: work.value, group: group.value });
  const type = (fields) => {
    act("type", fields);
    enable();
  };
  const onRun = () => model.get("busy") || act("try");
  const editor = new CodeEditor({ onInput: () => type({ source: editor.text }), onRun });
  const field = (name, label, placeholder) =>
    h("input.wb-input.wb-lab-size", {
      "aria-label": label,
      placeholder,
      oninput: ({ target }) => type({ [name]: target.value }),
      onkeydown: ({ key }) => key === "Enter" && onRun(),
    });
  const [work, group] = [field("work", "Work size", ""), field("group", "Group size", "any")];
  const run = button("Try", "Build, check and time this in another process (Ctrl+Enter)", onRun);
  const accept = button("Accept", "Put this into the executable", () => act("accept"));
  const revert = button("Revert", "Go back to the original kernel", () => act("revert"));
  const count = button("Registers", "Registers, spills and assembly on Intel GPUs", () =>
    act("count"),
  );
  const why = button("Why this kernel?", "What each candidate said", () => {
    reasons.hidden = !reasons.hidden;
    setPressed(why, !reasons.hidden);
    report.scrollTop = reasons.hidden ? 0 : reasons.offsetTop;
  });
  const restore = button("Restore my text", "Bring back the text that was replaced", () =>
    act("restore"),
  );
  run.classList.add("wb-primary");
  const list = kernelList((kernel) => ask("select", { kernel }));
  const [title, choices, state] = [
    h("div.wb-grow.wb-clip"),
    h("div.wb-lab-menus"),
    h("span.wb-grow.wb-muted"),
  ];
  const [outcome, registers, aside] = [h("div"), h("div"), h("div")];
  const assembly = h("pre.wb-lab-assembly", {
    hidden: true,
    tabIndex: 0,
    "aria-label": "Assembly",
  });
  const reasons = h("div", { hidden: true });
  const sizes = [
    h("label", h("span.wb-muted", "work"), work),
    h("label", h("span.wb-muted", "group"), group),
  ];
  const report = h("div.wb-lab-report", outcome, registers, aside, reasons);
  const main = h(
    "div.wb-lab-main",
    h("div.wb-bar", title, count, why),
    h("div.wb-bar", choices, sizes),
    h("div.wb-lab-panes", editor.element, assembly),
    h("div.wb-bar.wb-lab-actions", run, accept, revert, restore, state),
    report,
  );
  root.append(h("div.wb-lab-body", list.element, main));

  function enable() {
    const { shown, result } = onScreen;
    const isBusy = !!model.get("busy");
    const isChanged = !isSame(draft(), shown.running);
    const isTried = !!result.draft && isSame(draft(), result.draft);
    run.disabled = count.disabled = isBusy;
    accept.disabled = !(isChanged && isTried && result.verdict === "right");
    revert.disabled = isBusy || !(isChanged || shown.is_edited);
    restore.hidden = !shown.can_restore;
    choices.querySelectorAll("select").forEach((menu) => (menu.disabled = isBusy));
    outcome.classList.toggle("wb-lab-stale", !isTried);
    const runs = `The executable runs ${shown.is_edited ? "your accepted edit" : "the original"}.`;
    state.textContent = isChanged ? `${isTried ? "Not accepted" : "Not tried"}. ${runs}` : runs;
  }

  function showKernel(shown) {
    fill(title, h("b", shown.op), ` ${shown.node} `, h("span.wb-muted.wb-mono", shown.type));
    title.title = title.textContent;
    fill(reasons, alternativesTable(shown));
    [count.hidden, why.hidden] = [!shown.has_ocloc, !shown.alternatives.length];
  }

  function showAssembly(text) {
    assembly.hidden = !text;
    fill(assembly, markedAssembly(text));
    const first = assembly.querySelector("mark");
    assembly.scrollTo(0, first ? first.offsetTop - assembly.clientHeight / 3 : 0);
  }

  function showResult(result) {
    const errors = result.draft?.source === editor.text ? result.diagnostics : [];
    fill(
      outcome,
      verdictOf(result, (line, column) => editor.moveCaret(line, column)),
    );
    report.scrollTop = 0;
    editor.markErrors(errors);
    if (errors.length) editor.reveal(errors[0].line, 5);
  }

  const traits = [
    "listing",
    "shown",
    "draft",
    "result",
    "registers",
    "assembly",
    "set_aside",
    "busy",
  ];
  const ask = mirror(traits, () => {
    const before = onScreen;
    onScreen = Object.fromEntries(traits.map((trait) => [trait, model.get(trait)]));
    const { listing, shown, draft, result, busy } = onScreen;
    const isNew = (trait) => onScreen[trait] !== before[trait];
    editor.text = draft.source;
    if (work.value !== draft.work) work.value = draft.work;
    if (group.value !== draft.group) group.value = draft.group;
    if (isNew("shown")) showKernel(shown);
    // Once the work ends, the menus show what runs, even if the user's choice was refused.
    if (isNew("shown") || (isNew("busy") && !busy))
      fill(
        choices,
        menus(shown, (name, options) => send(model, "choose", about({ name, options }))),
      );
    if (shown.key !== before.shown?.key) editor.reveal(shown.entry_line);
    if (isNew("result")) showResult(result);
    if (isNew("registers") || isNew("assembly")) {
      const onOpen = (gpu) => ask("assembly", { gpu });
      fill(registers, registerUse(onScreen.registers, onScreen.assembly.gpu, onOpen));
    }
    if (isNew("assembly")) showAssembly(onScreen.assembly.text ?? "");
    if (isNew("set_aside")) {
      const onTake = (key) => act("take", { aside: key });
      const onDiscard = (key) => ask("discard", { aside: key });
      fill(aside, setAside(onScreen.set_aside, onTake, onDiscard));
    }
    list.show(listing, shown.key);
    enable();
  });

  // Nothing can scroll until the widget is on the page.
  const observer = new ResizeObserver(() => {
    if (!root.clientHeight) return;
    editor.reveal(onScreen.shown.entry_line);
    list.draw();
    observer.disconnect();
  });
  observer.observe(root);
  return () => observer.disconnect();
});
