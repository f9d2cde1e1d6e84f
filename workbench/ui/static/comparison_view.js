// Two models compared: their graphs, a chart and a ranking (see comparison_view.py).

import { boundsOf } from "./camera.js";
import { GraphCanvas } from "./canvas.js";
import { choice, fill, h, iconButton, swatch } from "./dom.js";
import { ErrorChart, figure } from "./error_chart.js";
import { send, update } from "./messages.js";
import { chip, showVerdicts } from "./verdicts.js";
import { view } from "./view.js";

function toolbar({ model, root, watch }) {
  const move = (count) => () => send(model, "move", { count });
  const arrows = [
    iconButton("back", "Previous in the ranking (,)", move(-1)),
    iconButton("forward", "Next in the ranking (.)", move(1)),
  ];
  root.onkeydown = (event) => {
    const count = { ",": -1, ".": 1 }[event.key];
    if (!count || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    move(count)();
  };
  const verdicts = h("span.wb-verdicts.wb-grow");
  const outputs = h("span");
  const colours = { own: "Own error", accumulated: "Accumulated" };
  const colour = choice("Colour the graphs by", colours, (value) =>
    update(model, { colour: value }),
  );
  watch("colour", colour.set);
  watch("summary", (summary) => {
    showVerdicts(verdicts, summary);
    fill(outputs, summary.outputs && chip(summary.outputs_verdict, summary.outputs));
    arrows.forEach((arrow) => (arrow.disabled = !summary.worst.length));
  });
  root.append(h("div.wb-bar", h("span.wb-joined", arrows), outputs, verdicts, colour.element));
}

function caption({ root, watch }) {
  const element = root.appendChild(h("div.wb-caption", { "aria-live": "polite" }));
  watch("caption", ({ title, name, verdict, lines }) =>
    fill(element, [
      h("div.wb-caption-title", [
        h("b", title),
        h("span.wb-clip", { title: name }, name),
        verdict && chip(verdict, verdict),
      ]),
      lines.map((line) => h("div.wb-sentence", line)),
    ]),
  );
}

function graphs({ model, root, watch, picks }) {
  const pair = root.appendChild(h("div.wb-pair"));
  let toggled;
  const panels = model.get("panels").map((_, side) => {
    const heading = h("div.wb-panel-heading");
    const canvas = new GraphCanvas(pair.appendChild(h("div.wb-panel", heading)), {
      onSelect: (box) => picks.pick({ side, key: box?.key ?? "", node: box?.node ?? null }),
      onActivate(box) {
        if (!box.opens) return;
        toggled = box.key;
        send(model, "toggle", { side, key: box.key });
      },
    });
    return { heading, canvas };
  });
  // A highlight names boxes of the scenes that came with it, so both are shown together.
  let [drawn, revealed] = [null, 0];
  const show = () => {
    const { keys, reveal, count } = model.get("highlight");
    const shown = model.get("panels");
    panels.forEach(({ heading, canvas }, side) => {
      const { title, ops, scene } = shown[side];
      const size = `${ops.toLocaleString()} ${ops === 1 ? "op" : "ops"}`;
      fill(heading, h("b.wb-clip", { title }, title), h("span.wb-muted", size));
      if (shown !== drawn) canvas.setScene(scene, toggled);
      canvas.setSelection(keys[side]);
      const boxes = keys[side].map((key) => canvas.box(key)).filter(Boolean);
      if (count !== revealed && reveal.includes(side) && boxes.length)
        canvas.move((camera) => camera.frame(boundsOf(boxes), boxes[0]));
    });
    [drawn, revealed, toggled] = [shown, count, undefined];
  };
  for (const trait of ["panels", "highlight"]) watch(trait, () => picks.whenAnswered(show));
  return () => panels.forEach(({ canvas }) => canvas.dispose());
}

function ranking({ model, watch }, parent, choose) {
  const list = h("div.wb-scroll", { role: "listbox", "aria-label": "Layers" });
  const tabs = choice("List", {}, (value) => show(value));
  parent.append(h("div.wb-ranking", h("div.wb-panel-heading", tabs.element), list));
  const row = (onclick, first, { op, name }, last) =>
    h("div.wb-ranked", { role: "option", onclick, title: name }, [
      first,
      h("b", op),
      h("span.wb-muted.wb-clip.wb-tail.wb-grow", h("bdi", name)),
      last,
    ]);
  const mark = () => {
    for (const each of list.querySelectorAll("[data-layer]")) {
      const isChosen = each.getAttribute("data-layer") === String(model.get("layer"));
      each.setAttribute("aria-selected", String(isChosen));
      if (!(isChosen && each instanceof HTMLElement)) continue;
      const top = each.offsetTop;
      list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + 24 - list.clientHeight));
    }
  };
  function show(tab) {
    const { worst, unpaired, unpaired_count } = model.get("summary");
    const ranked = (layer) => {
      const point = model.get("points")[layer];
      const colour = swatch(point.verdict === "wrong" ? "error" : point.colour);
      const element = row(() => choose(layer), colour, point, h("span", figure(point.error)));
      element.dataset.layer = layer;
      return element;
    };
    const alone = (tensor) => {
      const go = () => send(model, "unpaired", { side: tensor.side, index: tensor.index });
      return row(go, null, tensor, h("span.wb-muted", tensor.side ? "reference" : "model"));
    };
    const more = unpaired_count - unpaired.length;
    const rest = more > 0 && h("div.wb-ranked.wb-muted", `and ${more.toLocaleString()} more`);
    const none = !worst.length && h("div.wb-empty", "No layer has an error of its own.");
    tabs.set(tab);
    fill(list, tab === "worst" ? [worst.map(ranked), none] : [unpaired.map(alone), rest]);
    mark();
  }
  watch("summary", ({ unpaired_count }) => {
    const others = unpaired_count
      ? { unpaired: `${unpaired_count.toLocaleString()} unpaired` }
      : {};
    tabs.offer({ worst: "Largest errors", ...others });
    show("worst");
  });
  watch("layer", mark);
}

export default view("wb-comparison", (context) => {
  const { model, root, watch, picks } = context;
  toolbar(context);
  caption(context);
  const disposeOfGraphs = graphs(context);
  const legend = h("div.wb-panel-heading", [
    h("b", "Error against depth"),
    h("span.wb-muted.wb-grow.wb-clip", `as ${model.get("summary").metric}`),
    h("span", swatch("heat4"), " own"),
    h("span", swatch("accent"), " accumulated"),
  ]);
  const depth = h("div.wb-depth", legend);
  const foot = root.appendChild(h("div.wb-comparison-foot", depth));
  const choose = (layer) => {
    chart.choose(layer);
    picks.ask("choose", { layer });
  };
  const chart = new ErrorChart(depth, choose);
  ranking(context, foot, choose);
  watch("points", (points) => chart.setPoints(points));
  const follow = () => chart.choose(model.get("layer"));
  watch("layer", () => picks.whenAnswered(follow));
  return () => {
    disposeOfGraphs();
    chart.dispose();
  };
});
