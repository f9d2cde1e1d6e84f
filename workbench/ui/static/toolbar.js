// The explorer's top row (see toolbar.py).

import { button, choice, fill, h, icon, iconButton } from "./dom.js";
import { send } from "./messages.js";
import { view } from "./view.js";

const TABS = { graph: "Graph", tree: "Tree", passes: "Passes", kernels: "Kernels", build: "Build" };
const STAGES = { source: "Source", optimized: "Optimized", compiled: "Compiled" };

export default view("wb-toolbar", ({ model, root, watch }) => {
  const choose = (name, value) => send(model, "choose", { name, value });
  const tabs = Object.entries(TABS).map(([tab, label]) =>
    h("button.wb-tab", { role: "tab", value: tab, onclick: () => choose("tab", tab) }, label),
  );
  const stage = choice("Which graph", {}, (value) => choose("stage", value));
  const backend = h("select.wb-input", {
    "aria-label": "Backend",
    title: "The backend that Run compiles for",
    onchange: () => choose("backend", backend.value),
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
  const extents = h("span.wb-extents");
  const outcome = h("span.wb-grow.wb-clip");
  const status = h("div.wb-status", stage.element, outcome, extents);
  let showsExtents = false;
  const sizes = button("Sizes", "Set the symbolic dims of the inputs that Run makes up", () => {
    showsExtents = !showsExtents;
    refresh();
  });
  const tabList = h("div.wb-tabs", { role: "tablist" }, tabs);
  const controls = [sizes, h("span.wb-joined", backend, run), inspector, fullScreen];
  root.append(h("div.wb-bar", tabList, h("div.wb-controls", controls)), status);

  function extentField([name, value]) {
    const onchange = ({ target }) => {
      if (!target.reportValidity()) return;
      choose("extents", { ...model.get("extents"), [name]: target.valueAsNumber });
    };
    const field = h("input.wb-input", {
      type: "number",
      min: 0,
      step: 1,
      required: true,
      value,
      onchange,
    });
    return h(
      "label",
      { title: `${name}: its size in the inputs that Run makes up` },
      h("span.wb-clip", name),
      field,
    );
  }

  function refresh() {
    const [tab, stages] = [model.get("tab"), model.get("stages")];
    tabs.forEach((each) => each.setAttribute("aria-selected", each.value === tab));
    stage.set(model.get("stage"));
    stage.element.hidden = stages.length < 2 || !["graph", "tree"].includes(tab);
    inspector.disabled = ["kernels", "build"].includes(tab);
    inspector.setAttribute("aria-pressed", model.get("show_inspector"));
    backend.value = model.get("backend");
    const given = model.get("has_inputs");
    run.title = `Compile, run on ${given ? "your" : "generated"} inputs, and show the times`;
    outcome.textContent = outcome.title = model.get("outcome");
    sizes.hidden = given || !Object.keys(model.get("extents")).length;
    sizes.setAttribute("aria-pressed", showsExtents);
    extents.hidden = sizes.hidden || !showsExtents;
    status.hidden = !outcome.textContent && extents.hidden && stage.element.hidden;
  }
  // Only these two make new controls, which would take the focus from the user.
  watch("stages", (names) => stage.offer(Object.fromEntries(names.map((n) => [n, STAGES[n]]))));
  watch("backends", (names) =>
    fill(
      backend,
      names.map((name) => h("option", name)),
    ),
  );
  const traits = [
    "tab",
    "stage",
    "stages",
    "backend",
    "backends",
    "has_inputs",
    "show_inspector",
    "outcome",
  ];
  traits.forEach((trait) => watch(trait, refresh));
  watch("extents", (values) => {
    if (!extents.contains(document.activeElement))
      fill(extents, Object.entries(values).map(extentField));
    refresh();
  });
  watch("busy", (busy) => (run.disabled = Boolean(busy)));
});
