// The caption and the two pictures that the stepper and the diff share (see side_by_side.py).

import { GraphCanvas } from "./canvas.js";
import { fill, h } from "./dom.js";
import { send } from "./messages.js";
import { chip } from "./verdicts.js";

const SIGNS = { removed: "−", added: "+", changed: "~" };

/** Shows the change at one size on both sides, and from one height if both pictures are short. */
function align(canvases) {
  const cameras = canvases.map((canvas) => canvas.camera);
  canvases[1].move(() => {
    const zoom = Math.min(...cameras.map((camera) => camera.zoom));
    for (const camera of cameras) {
      camera.zoomBy(zoom / camera.zoom);
      camera.avoidEmptySpace();
    }
    const top = Math.max(...cameras.map((camera) => camera.y));
    if (top <= 1) cameras.forEach((camera) => (camera.y = top));
    canvases[0].move(() => {});
  });
}

/** Adds both to the root. `keys` maps keys to actions. Returns the pair's element and a cleanup. */
export function sideBySide({ model, root, watch, picks }, keys) {
  const caption = h("div.wb-caption", { "aria-live": "polite" });
  const pair = h("div.wb-pair");
  root.append(caption, pair);
  root.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    keys[event.key]();
  };

  let toggled;
  const panels = [0, 1].map((side) => {
    const heading = h("div.wb-panel-heading");
    const canvas = new GraphCanvas(pair.appendChild(h("div.wb-panel", heading)), {
      onSelect: (box) => picks.pick({ side, key: box?.key ?? "", node: box?.node ?? null }),
      onActivate(box) {
        if (!box.opens) return;
        toggled = box.key;
        send(model, "toggle", { key: box.key });
      },
    });
    canvas.camera.smallestReadable = 0.62; // seeing all of a change matters more
    return { heading, canvas };
  });
  panels.forEach(({ canvas }, side) => (canvas.twin = panels[1 - side].canvas));

  watch("caption", ({ context, title, sentence, check, aside }) => {
    const verdict = check && chip(check.verdict, check.text);
    fill(caption, [
      h("div.wb-caption-title", [
        context && context !== title && h("span.wb-muted.wb-clip", `${context} ›`),
        h("b", title),
        h("span.wb-grow"),
        h("span.wb-muted.wb-clip", aside),
      ]),
      h("div.wb-sentence", sentence, " ", verdict),
    ]);
  });
  watch("panels", (shown) => {
    shown.forEach(({ title, ops, marks, scene }, side) => {
      const count = (mark) =>
        marks[mark] > 0 &&
        h("b", { style: `color: var(--wb-${mark})` }, `${SIGNS[mark]}${marks[mark]} ${mark}`);
      const size = `${ops.toLocaleString()} ${ops === 1 ? "op" : "ops"}`;
      const total = h("span.wb-muted.wb-grow.wb-clip", size);
      fill(
        panels[side].heading,
        h("b.wb-clip", { title }, title),
        total,
        Object.keys(SIGNS).map(count),
      );
      panels[side].canvas.setScene(scene, toggled);
    });
    if (shown.every(({ scene }) => scene.focus.length)) align(panels.map(({ canvas }) => canvas));
    toggled = undefined;
  });
  const highlight = () =>
    model.get("highlights").forEach((boxes, side) => panels[side].canvas.setSelection(boxes));
  watch("highlights", () => picks.whenAnswered(highlight));
  return { pair, dispose: () => panels.forEach(({ canvas }) => canvas.dispose()) };
}
