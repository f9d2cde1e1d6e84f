// The counters (see counters.py).

import { Chart, followWidth } from "./chart.js";
import { button, choice, fill, h } from "./dom.js";
import { downloads, send, update } from "./messages.js";
import { view } from "./view.js";

const CHARTS = {
  summary: "Summary",
  kernels: "Kernels",
  ops: "Ops",
  scopes: "Scopes",
  timeline: "Timeline",
  roofline: "Roofline",
  memory: "Memory",
};
const PHASES = { prompt: "Prompt", token: "Token" };
const EXPORTS = {
  ".csv": "CSV",
  ".json": "JSON",
  ".trace.json": "Perfetto trace",
  ".svg": "This chart as SVG",
};

export default view("wb-counters", ({ model, root, watch }) => {
  const isDecoder = Boolean(model.get("phase"));
  const offered = isDecoder ? { layers: "Layers", ...CHARTS } : CHARTS;
  const charts = choice("Chart", offered, (chart) => update(model, { chart }));
  const phases = choice("Phase", PHASES, (phase) => update(model, { phase }));
  const files = downloads(model);
  const chart = new Chart({
    onPick: (node) => send(model, "pick", { node }),
    onWindow: (window) => update(model, { window }),
  });
  const more = button("More rows", "Show twice as many", () => send(model, "more_rows"));
  const whole = button("Whole run", "Zoom out (Escape)", () => update(model, { window: null }));
  const headline = h("div.wb-headline");
  const page = h("div.wb-scroll", chart.element);
  const details = h("div.wb-details.wb-grow", { role: "status" });
  root.append(
    h(
      "div.wb-bar",
      isDecoder && phases.element,
      charts.element,
      h("span.wb-grow"),
      exportMenu(files),
    ),
    headline,
    page,
    h("div.wb-foot", details, more, whole),
  );

  // A new picture and its highlight come in one message, in either order.
  const refresh = () => {
    const [picture, { spots, lines }] = [model.get("picture"), model.get("highlight")];
    if (picture !== chart.picture) chart.show(picture);
    chart.highlight(spots);
    more.hidden = !picture.more_rows;
    whole.hidden = !picture.time_axis || !model.get("window");
    const hints = [
      picture.spots.some((spot) => spot.nodes.length) && "Pick a mark to select its node. ",
      picture.time_axis && "Drag across to zoom.",
    ];
    fill(details, lines.length ? describe(lines) : h("span.wb-muted", hints));
  };
  watch("picture", refresh);
  watch("highlight", refresh);
  watch("chart", charts.set);
  watch("phase", phases.set);
  watch("headline", (figures) => fill(headline, figures.map(figure)));

  const stopFollowing = followWidth(model, page);
  return () => {
    stopFollowing();
    files.dispose();
  };
});

function figure({ label, value, aside, sign }) {
  const lines = [h("span.wb-muted", label), h("b", value), h("span.wb-muted", aside)];
  return h("div", { "data-sign": sign || undefined }, lines);
}

function describe([title, time, ...rest]) {
  const line = (...parts) => h("div.wb-clip", { title: [title, time, ...rest].join("\n") }, parts);
  const last = rest.at(-1) ?? "";
  return [
    line(h("b", title), " ", [time, ...rest.slice(0, -1)].join(" · ")),
    line(h("span.wb-muted", last)),
  ];
}

function exportMenu(files) {
  const options = Object.entries(EXPORTS).map(([value, text]) => h("option", { value }, text));
  const onchange = ({ target }) => {
    files.request({ ending: target.value });
    target.value = "";
  };
  const title = h("option", { value: "", hidden: true }, "Export");
  return h("select.wb-input", { "aria-label": "Export", onchange }, title, options);
}
