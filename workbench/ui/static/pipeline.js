// The stepper's list of passes, to switch off, reorder and run again (see pipeline.py).

import { button, fill, h, iconButton } from "./dom.js";
import { send } from "./messages.js";

export function pipelineEditor({ model, watch }) {
  let passes = [];
  const list = h("div.wb-scroll");
  const check = h("input", { type: "checkbox" });
  const run = button("Run again", "Run the ticked passes on the source graph", () => {
    const own = passes.filter((pass) => !pass.fixed);
    const [order, on] = [own.map((pass) => pass.index), own.map((pass) => pass.on)];
    send(model, "run_again", { order, switched_on: on, check: check.checked });
    show(false);
  });
  run.classList.add("wb-primary");
  const footer = h("div.wb-bar", h("label.wb-grow", check, "Check every rewrite"), run);
  const element = h("div.wb-pipeline", { hidden: true }, list, footer);
  const toggle = button("Passes…", "Switch passes off, reorder them and run again", () =>
    show(element.hidden),
  );

  function show(visible) {
    element.hidden = !visible;
    toggle.setAttribute("aria-pressed", visible);
  }

  function mover(index, by, icon, title) {
    const control = iconButton(icon, title, () => {
      passes.splice(index + by, 0, ...passes.splice(index, 1));
      render();
      list.children[index + by].querySelector(`[title="${title}"]`).focus();
    });
    control.disabled = passes[index + by]?.fixed ?? true;
    return control;
  }

  function row(pass, index) {
    const onchange = ({ target }) => (pass.on = target.checked);
    const box = h("input", { type: "checkbox", checked: pass.on, disabled: pass.fixed, onchange });
    const outcome = pass.skipped ? "skipped" : pass.rewrites?.toLocaleString();
    return h("div.wb-pass", { "data-pass": pass.name }, [
      h("label.wb-grow.wb-clip", { title: pass.about }, box, pass.name),
      h("span.wb-muted", { title: pass.skipped ?? "Rewrites" }, outcome),
      pass.fixed
        ? h("span.wb-muted", { title: "The backend runs this pass when it compiles" }, "backend")
        : [mover(index, -1, "up", "Earlier"), mover(index, 1, "down", "Later")],
    ]);
  }

  const render = () => fill(list, passes.map(row));
  watch("track", ({ pipeline, checked }) => {
    passes = pipeline.map((pass, index) => ({ ...pass, index }));
    check.checked = checked;
    render();
  });
  return { element, toggle };
}
