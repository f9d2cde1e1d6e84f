// The explorer's top row (see toolbar.py).

import { button, choice, fill, h, icon, iconButton, setPressed } from "./dom.js";
import { send } from "./messages.js";
import { showVerdicts } from "./verdicts.js";
import { view } from "./view.js";

const TABS = {
  graph: "Graph",
  tree: "Tree",
  source: "Source",
  passes: "Passes",
  kernels: "Kernels",
  build: "Build",
};
const STAGES = { source: "Source", optimized: "Optimized", compiled: "Compiled" };

export default view("wb-toolbar", ({ model, root, watch, mirror }) => {
  const choose = (name, value) => send(model, "choose", { name, value });
  const tabs = Object.entries(TABS).map(([tab, label]) =>
    h("button.wb-tab", { role: "tab", value: tab, onclick: () => choose("tab", tab) }, label),
  );
  const stage = choice("Which graph", {}, (value) => choose("stage", value));
  const backend = h("select.wb-input", {
    "aria-label": "Backend",
    title: "The backend that Run compiles for",
    onchange: () => askForBackend("choose", { name: "backend", value: backend.value }),
  });
  const run = h(
    "button.wb-button.wb-primary",
    { onclick: () => send(model, "run") },
    icon("run"),
    "Run",
  );
  const inspector = iconButton("panel", "Show or hide the inspector", () =>
    choose("show_inspector", !model.get("show_inspector")),
  );
  const fullScreen = iconButton("screen", "Full screen", () =>
    document.fullscreenElement
      ? document.exitFullscreen()
      : root.closest(".wb-explorer").requestFullscreen(),
  );
  fullScreen.hidden = !document.fullscreenEnabled;
  const extents = sizeFields(mirror, () => model.get("extents"));
  const outcome = h("span.wb-outcome.wb-clip");
  // On the outcome's own line: a new one would move the list of passes from under the pointer.
  const stale = h("span.wb-stale.wb-clip", { title: "Press Run" });
  const line = h("span.wb-last-run", outcome, stale);
  const verdicts = h("div.wb-verdicts");
  const cautions = h("div.wb-cautions", { role: "status" });
  const status = h("div.wb-status", stage.element, line, extents, verdicts, cautions);
  let showsExtents = false;
  const sizes = button("Sizes", "Set the symbolic dims of the inputs that are made up", () => {
    showsExtents = !showsExtents;
    refresh();
  });
  const tabList = h("div.wb-tabs", { role: "tablist" }, tabs);
  const controls = [sizes, h("span.wb-joined", backend, run), inspector, fullScreen];
  root.append(h("div.wb-bar", tabList, h("div.wb-controls", controls)), status);

  function refresh() {
    const [tab, stages] = [model.get("tab"), model.get("stages")];
    tabs.forEach((each) => each.setAttribute("aria-selected", String(each.value === tab)));
    stage.set(model.get("stage"));
    stage.element.hidden = stages.length < 2 || !["graph", "tree"].includes(tab);
    inspector.disabled = ["kernels", "build"].includes(tab);
    setPressed(inspector, model.get("show_inspector"));
    const given = model.get("has_inputs");
    run.title = `Compile, run on ${given ? "your" : "generated"} inputs, and show the times`;
    outcome.textContent = outcome.title = model.get("outcome");
    sizes.hidden = given || !Object.keys(model.get("extents")).length;
    setPressed(sizes, showsExtents);
    extents.hidden = sizes.hidden || !showsExtents;
    // The stepper has the verdicts, and in Build a caution may be about to be mended.
    showVerdicts(verdicts, ["graph", "tree"].includes(tab) ? model.get("verdicts") : {});
    stale.textContent = model.get("staleness");
    cautions.textContent = model.get("cautions").join("\n");
    cautions.hidden = !cautions.textContent || tab === "build";
    const parts = [stage.element, extents, verdicts, cautions];
    status.hidden = !outcome.textContent && parts.every((part) => part.hidden);
  }
  // Only these two make new controls, which would take the focus from the user.
  watch("stages", (names) => stage.offer(Object.fromEntries(names.map((n) => [n, STAGES[n]]))));
  const askForBackend = mirror(["backends", "backend"], () => {
    const names = model.get("backends");
    if (names.length !== backend.length)
      fill(
        backend,
        names.map((name) => h("option", name)),
      );
    backend.value = model.get("backend");
  });
  const traits = ["tab", "stage", "stages", "extents", "has_inputs", "show_inspector"];
  [...traits, "outcome", "staleness", "cautions", "verdicts"].forEach((trait) =>
    watch(trait, refresh),
  );
  watch("busy", (busy) => (run.disabled = Boolean(busy)));
});

/** A field for each symbol. It applies on Enter or when it is left, and else shows Python's size. */
function sizeFields(mirror, held) {
  const element = h("span.wb-extents");
  const fields = () => [...element.querySelectorAll("input")];

  function labelled(name) {
    const apply = ({ type }) => {
      const isValid = type === "blur" ? field.checkValidity() : field.reportValidity();
      if (isValid && field.dataset.typed) ask("size", { name, size: field.valueAsNumber });
      if (isValid || type === "blur") delete field.dataset.typed;
      if (!isValid && type === "blur") field.value = held()[name];
    };
    const field = h("input.wb-input", {
      type: "number",
      name,
      min: 0,
      step: 1,
      required: true,
      oninput: () => (field.dataset.typed = "yes"),
      onchange: (event) => field.checkValidity() && apply(event),
      onblur: apply,
      onkeydown: (event) => event.key === "Enter" && apply(event),
    });
    const title = `${name}: its size in the inputs that are made up`;
    return h("label", { title }, h("span.wb-clip", name), field);
  }

  const ask = mirror(["extents"], () => {
    const names = Object.keys(held());
    if (String(names) !== String(fields().map(({ name }) => name)))
      fill(element, names.map(labelled));
    for (const field of fields()) if (!field.dataset.typed) field.value = held()[field.name];
  });
  return element;
}
