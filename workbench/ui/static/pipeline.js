// The stepper's list of passes, to switch off, reorder and run again (see pipeline.py).

import { button, fill, h, iconButton, setPressed } from "./dom.js";
import { send } from "./messages.js";

export function pipelineEditor({ model, watch, mirror }) {
  const list = h("div.wb-scroll");
  const check = h("input", {
    type: "checkbox",
    onchange: () => ask("check_every", { is_on: check.checked }),
  });
  const run = button("Run again", "Run the ticked passes on the source graph", () => {
    send(model, "run_again");
    show(false);
  });
  run.classList.add("wb-primary");
  const pending = h("div.wb-pending", "The steps on show are from before your changes.");
  const footer = h("div.wb-bar", pending, h("label.wb-grow", check, "Check every rewrite"), run);
  const element = h("div.wb-pipeline", { hidden: true }, list, footer);
  const toggle = button("Passes…", "Switch passes off, reorder them and run again", () =>
    show(element.hidden),
  );

  function show(visible) {
    element.hidden = !visible;
    setPressed(toggle, visible);
  }

  function row(pass, box, controls) {
    const outcome = pass.skipped ? "skipped" : pass.rewrites?.toLocaleString();
    const edited = { title: "Its cell has been run again since it ran" };
    return h("div.wb-pass", { "data-pass": pass.name }, [
      h("label.wb-grow.wb-clip", { title: pass.about }, box, pass.name),
      pass.is_redefined && h("i.wb-redefined", edited, "edited"),
      h("span.wb-muted", { title: pass.skipped ?? "Rewrites" }, outcome),
      controls,
    ]);
  }

  const tick = (key, checked) =>
    h("input", {
      type: "checkbox",
      name: `Switch ${key}`,
      checked,
      onchange: ({ target }) => ask("switch", { row: key, is_on: target.checked }),
    });

  function usersRow(pass, index, all) {
    const mover = (by, icon, title) =>
      Object.assign(
        iconButton(icon, title, () => ask("shift", { row: pass.key, by })),
        { name: `${title} ${pass.key}`, disabled: !all[index + by] },
      );
    return row(pass, tick(pass.key, pass.on), [
      mover(-1, "up", "Earlier"),
      mover(1, "down", "Later"),
    ]);
  }

  function backendsRow(pass) {
    const title = "The backend runs this pass when it compiles";
    const box = tick(pass.name, pass.on ?? true);
    box.disabled = pass.on === undefined;
    return row(pass, box, h("span.wb-muted", { title }, "backend"));
  }

  const ask = mirror(["pipeline"], () => {
    const { rows, optional, fixed, is_pending, checks } = model.get("pipeline");
    const controls = () => [...list.querySelectorAll("input"), ...list.querySelectorAll("button")];
    const focused = controls().find((control) => control === document.activeElement);
    fill(list, rows.map(usersRow), [...optional, ...fixed].map(backendsRow));
    if (focused)
      controls()
        .find(({ name }) => name === focused.name)
        ?.focus();
    check.checked = checks;
    pending.hidden = !is_pending;
    toggle.textContent = is_pending ? "Passes… (changed)" : "Passes…";
  });
  watch("busy", (busy) => (run.disabled = Boolean(busy)));
  return { element, toggle };
}
