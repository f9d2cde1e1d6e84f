// Two graphs compared (see diff_view.py).

import { button, h, iconButton } from "./dom.js";
import { send, update } from "./messages.js";
import { sideBySide } from "./side_by_side.js";
import { view } from "./view.js";

export default view("wb-diff", (context) => {
  const { model, root, watch } = context;
  const move = (count) => () => send(model, "move", { count });
  const arrows = [
    iconButton("back", "Previous difference (,)", move(-1)),
    iconButton("forward", "Next difference (.)", move(1)),
  ];
  const position = h("span.wb-muted.wb-grow");
  const overview = button("Overview", "Both graphs as a whole", () =>
    update(model, { change: null }),
  );
  root.append(h("div.wb-bar", h("span.wb-joined", arrows), position, overview));
  const { dispose } = sideBySide(context, { ",": move(-1), ".": move(1) });

  watch("change", (change) => {
    const count = model.get("change_count");
    position.textContent = change === null ? "" : `${change + 1} of ${count.toLocaleString()}`;
    overview.disabled = change === null;
    arrows.forEach((arrow) => (arrow.disabled = !count));
  });
  return dispose;
});
