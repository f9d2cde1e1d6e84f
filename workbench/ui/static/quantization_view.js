// A quantized model (see quantization_view.py).

import { Chart, followWidth } from "./chart.js";
import { button, choice, fill, h, setPressed } from "./dom.js";
import { send } from "./messages.js";
import { view } from "./view.js";

const ORDERS = { sensitivity: "Most sensitive first", model: "In order" };
const MOST_ROWS = 400;
const STEPS = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" };

export default view("wb-quantization", ({ model, root, watch }) => {
  let order = "sensitivity";
  const rows = model.get("layers").map((layer, place) => layerRow(model, layer, place));
  const orders = choice("Order", ORDERS, (chosen) => {
    order = chosen;
    list();
  });
  const filter = h("input.wb-input", {
    type: "search",
    placeholder: "Filter layers",
    "aria-label": "Filter layers",
    oninput: () => list(),
  });
  const budget = h("input.wb-input.wb-budget", {
    inputMode: "decimal",
    onkeydown: ({ key }) => key === "Enter" && search(),
  });
  const search = () => {
    const number = Number(budget.value.trim() || Number.NaN);
    send(model, "search", { budget: Number.isFinite(number) ? number : budget.value });
  };
  const searching = h(
    "span.wb-searching",
    h("label", "Budget", budget),
    button("Search", "Choose the layers again, for this error", search),
  );
  const chart = new Chart({ onPick: (place) => send(model, "trial", { place }) });
  const [headline, page] = [h("div.wb-headline"), h("div.wb-tradeoff", chart.element)];
  const [body, more, note] = [h("tbody"), h("div.wb-empty"), h("div.wb-note")];
  const hint = h("span.wb-muted.wb-grow.wb-clip", "Changes are in ", h("code", "trace.edited"));
  const titles = ["Keep in f32", "Layer", "Precision", "Sensitivity", "Size in f32", "Helped by"];
  const head = h("thead", h("tr", ...titles.map((title) => h("th", title))));
  root.append(
    headline,
    page,
    note,
    h("div.wb-bar", orders.element, filter, hint, searching),
    h("div.wb-scroll", h("table.wb-table", head, body), more),
  );

  function list() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => words.every((word) => row.text.includes(word)));
    if (order === "sensitivity") found.sort((a, b) => b.sensitivity - a.sensitivity);
    fill(body, ...found.slice(0, MOST_ROWS).map((row) => row.element));
    const hidden = found.length - MOST_ROWS;
    more.textContent = found.length ? `${hidden} more; filter to find them.` : "No layer fits.";
    more.hidden = found.length > 0 && hidden <= 0;
    orders.set(order);
  }

  const finite = rows.map((row) => row.sensitivity).filter((each) => each < 1e30);
  const most = finite.reduce((a, b) => Math.max(a, b), 0) || 1;
  for (const row of rows) row.bar.style.width = `${Math.min(row.sensitivity / most, 1) * 100}%`;
  list();
  watch("precisions", (all) => {
    for (const [place, row] of rows.entries()) row.show(all[place]);
  });
  watch("headline", (figures) => fill(headline, figures.map(figure)));
  watch("budget", (value) => (budget.value = value ?? ""));
  watch("note", (text) => Object.assign(note, { textContent: text, hidden: !text }));
  watch("picture", (picture) => {
    page.hidden = searching.hidden = !picture.svg;
    if (picture.svg) chart.show(picture);
  });
  return followWidth(model, page);
});

function layerRow(model, layer, place) {
  const keep = h("button.wb-keep", {
    type: "button",
    "aria-label": `Keep ${layer.name} in f32`,
    onkeydown: (event) => {
      if (!(event.key in STEPS)) return;
      element[STEPS[event.key]]?.querySelector("button").focus();
      event.preventDefault();
    },
  });
  const [precision, bar] = [h("td"), h("span")];
  const name = h("div.wb-clip.wb-tail", h("bdi", layer.name, " ", h("span.wb-muted", layer.op)));
  const element = h(
    "tr",
    { onclick: () => send(model, "toggle", { layer: place }) },
    h("td", keep),
    h("td", { title: layer.tip }, name),
    precision,
    h("td", h("div.wb-meter", h("div", bar), layer.figure)),
    h("td", layer.size),
    h("td.wb-muted.wb-clip", { title: layer.methods }, layer.methods),
  );
  const show = (now) => {
    precision.textContent = now;
    element.dataset.precision = now;
    setPressed(keep, now === "f32");
  };
  const text = `${layer.name} ${layer.tip}`.toLowerCase();
  return { element, bar, show, text, sensitivity: layer.sensitivity ?? 0 };
}

function figure({ label, value, aside, bad }) {
  const lines = [h("span.wb-muted", label), h("b", value), h("span.wb-muted", aside)];
  return h(bad ? "div.wb-over" : "div", lines);
}
