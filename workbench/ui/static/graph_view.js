// The graph view (see graph_view.py).

import { GraphCanvas } from "./canvas.js";
import { h, iconButton } from "./dom.js";
import { downloads, send, update } from "./messages.js";
import { searchField } from "./search.js";
import { view } from "./view.js";

export default view("wb-graph", (context) => {
  const { model, root, watch, picks } = context;
  const search = searchField(context, () => canvas.element.focus({ preventScroll: true }));
  const heat = h("input", {
    type: "checkbox",
    onchange: () => update(model, { show_heat: heat.checked }),
  });
  const title =
    "Colour nodes by time. A kernel's time is shared among its source nodes by modelled cost.";
  const legend = h("label.wb-legend", { title }, heat, "Time", h("i"));
  watch("show_heat", (shown) => (heat.checked = shown));
  const files = downloads(model);
  root.append(
    h("div.wb-bar", [
      search.element,
      search.list,
      legend,
      iconButton("expand", "Open all groups", () => send(model, "open_all")),
      iconButton("collapse", "Back to the overview", () => send(model, "overview")),
      iconButton("download", "Save this picture as SVG", () => files.request()),
    ]),
  );

  let toggled;
  const canvas = new GraphCanvas(root, {
    onSelect: (box) => picks.pick({ key: box?.key ?? "", node: box?.node ?? null }),
    onActivate(box) {
      if (!box.opens) return;
      toggled = box.key;
      send(model, "toggle", { key: box.key });
    },
    onKey(event) {
      if (event.key !== "/") return;
      event.preventDefault();
      event.stopPropagation();
      search.focus();
    },
  });

  // A new scene and a new highlight often come in one message, in either order.
  let revealed = 0;
  const highlight = () => {
    const { keys = [], reveals = 0 } = model.get("highlight");
    canvas.setSelection(keys);
    if (reveals !== revealed) canvas.reveal(keys[0]);
    revealed = reveals;
  };
  const refresh = () => {
    const scene = model.get("scene");
    if (scene !== canvas.scene) {
      canvas.setScene(scene, toggled);
      if (scene.restart) canvas.start();
      toggled = undefined;
      legend.hidden = !scene.profiled;
    }
    picks.whenAnswered(highlight);
  };
  watch("scene", refresh);
  watch("highlight", refresh);
  watch("hit_boxes", (keys) => canvas.setHits(keys));
  return () => [canvas, files, search].forEach((part) => part.dispose());
});
