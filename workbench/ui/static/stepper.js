// The pass stepper (see stepper.py).

import { button, choice, fill, h, iconButton } from "./dom.js";
import { send, update } from "./messages.js";
import { pipelineEditor } from "./pipeline.js";
import { sideBySide } from "./side_by_side.js";
import { showVerdicts } from "./verdicts.js";
import { view } from "./view.js";

export default view("wb-stepper", (context) => {
  const { model, root, watch, mirror, picks } = context;
  const move =
    (count, by = null) =>
    () =>
      send(model, "move", { count, by });
  const back = iconButton("back", "Back (,)", move(-1));
  const forward = iconButton("forward", "Forward (.)", move(1));
  const previousPass = iconButton("first", "Previous pass ([)", move(-1, "pass"));
  const nextPass = iconButton("last", "Next pass (])", move(1, "pass"));
  const by = choice("Step by", { rewrite: "Rewrite", pass: "Pass" }, (value) =>
    update(model, { by: value }),
  );
  const follow = h("input", {
    type: "checkbox",
    onchange: () => update(model, { follow: follow.checked }),
  });
  const firstBad = button("First bad step", "Go to the first rewrite that failed its check", () =>
    send(model, "first_bad"),
  );
  firstBad.classList.add("wb-wrong");
  const check = button("Check", "Check every rewrite against the values that it replaced", () =>
    send(model, "check"),
  );
  const verdicts = h("div.wb-verdicts");
  const editor = pipelineEditor(context);

  const segments = h("div.wb-segments");
  const slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": "Step",
    oninput() {
      isDragged = true;
      picks.whenAnswered(go);
    },
  });
  // While Python draws one step, a drag may pass many. Only the last of them is asked for.
  let isDragged = false;
  const go = () => {
    isDragged = false;
    ask("go", { step: slider.valueAsNumber, run: model.get("track").run });
  };
  const position = h("span.wb-muted.wb-position");
  root.append(
    h("div.wb-bar", [
      h("span.wb-joined", previousPass, back, forward, nextPass),
      by.element,
      h(
        "label",
        { title: "Off: the whole graph, and your place in it is kept" },
        follow,
        "Zoom to change",
      ),
      h("span.wb-grow"),
      firstBad,
      check,
      editor.toggle,
      h("div.wb-scrubber", h("div.wb-track", segments, slider), position),
      verdicts,
    ]),
  );
  const keys = { ",": move(-1), ".": move(1), "[": move(-1, "pass"), "]": move(1, "pass") };
  const { pair, dispose } = sideBySide(context, keys);
  pair.append(editor.element);

  function showTrack() {
    const { steps, passes, bad } = model.get("track");
    const step = model.get("step");
    const byPass = model.get("by") === "pass";
    const current = passes.findIndex(([, start, stop]) => start <= step && step < stop);
    const share = (count) => `${(100 * count) / steps}%`;
    const segment = ([name, start, stop], index) =>
      h(
        `span${index === current ? ".wb-current" : ""}`,
        { style: `width: ${share(stop - start)}` },
        stop - start > steps / 20 && name,
      );
    fill(
      segments,
      passes.map(segment),
      bad.map((index) => h("i", { style: `left: ${share(index + 0.5)}` })),
    );
    Object.assign(slider, { max: Math.max(0, steps - 1), disabled: !steps });
    slider.style.setProperty("--inset", share(0.5));
    position.textContent = byPass
      ? `pass ${current + 1} of ${passes.length}`
      : `${(step + 1).toLocaleString()} of ${steps.toLocaleString()}`;
    position.hidden = !steps;
    firstBad.hidden = !bad.length;
    check.hidden = !steps;
    by.set(model.get("by"));
  }
  ["track", "step", "by"].forEach((trait) => watch(trait, showTrack));
  const ask = mirror(["track", "step"], () => {
    if (!isDragged) slider.value = model.get("step");
  });
  watch("verdicts", (counts) => showVerdicts(verdicts, counts));
  watch("busy", (busy) => (check.disabled = Boolean(busy)));
  watch("follow", (value) => (follow.checked = value));
  return dispose;
});
