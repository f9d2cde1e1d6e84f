// Each layer's own error as a stem, and the accumulated error as a line, against depth.

import { fill, h } from "./dom.js";

const LEFT = 44;
const RIGHT = 12;
const TOP = 8;
const BOTTOM = 18;
const MOST_DECADES = 10;
const ZERO_BAND = 9; // pixels under the axis's lowest power of ten, where exact layers lie

/** An error as text. JSON has no infinity, so that comes as "inf". */
export function figure(error) {
  if (error === null || error === 0) return error === 0 ? "0" : "";
  if (error === "inf") return "∞";
  const isPlain = error >= 0.001 && error < 1000;
  return isPlain ? String(Number(error.toPrecision(2))) : error.toExponential(1);
}

function shape(tag, className, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries({ class: className, ...attributes }))
    element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/** The powers of ten to span. An error above a hundred says no more than one of a hundred. */
function decades(points) {
  const errors = points.flatMap(({ error, accumulated }) => [error, accumulated]);
  const powers = errors.filter((e) => e === "inf" || e > 0).map((e) => Math.log10(Number(e) || 99));
  if (!powers.length) return [-8, -4];
  const high = Math.min(2, Math.ceil(powers.reduce((a, b) => Math.max(a, b))));
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b)));
  return [Math.max(high - MOST_DECADES, Math.min(low, high - 2)), high];
}

export class ErrorChart {
  #points = [];
  #chosen = null;
  #svg = shape("svg", "wb-error-plot", {});
  #cursor = shape("line", "wb-error-cursor", {});
  #tip = h("div.wb-tip", { hidden: true });
  #resizes = new ResizeObserver(() => this.#draw());
  #x = (index) => index;
  #y = (error) => error;

  /** `onChoose(index)` hears a click, or an arrow key. */
  constructor(parent, onChoose) {
    const label = "Error against depth. The left and right arrow keys go from layer to layer.";
    this.element = h(
      "div.wb-error-chart",
      { tabIndex: 0, role: "application", "aria-label": label, errorChart: this },
      [this.#svg, this.#tip],
    );
    parent.append(this.element);
    this.element.onclick = (event) => this.#points.length && onChoose(this.#nearest(event));
    this.element.onpointermove = (event) => this.#points.length && this.#hover(event);
    this.element.onpointerleave = () => (this.#tip.hidden = true);
    this.element.onkeydown = (event) => {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!by) return;
      event.preventDefault();
      const next = this.#chosen === null ? 0 : this.#chosen + by;
      if (next in this.#points) onChoose(next);
    };
    this.#resizes.observe(this.element);
  }

  dispose() {
    this.#resizes.disconnect();
  }

  setPoints(points) {
    this.#points = points;
    this.#draw();
  }

  choose(index) {
    this.#chosen = index;
    this.#cursor.style.display = index === null ? "none" : "";
    for (const end of ["x1", "x2"]) this.#cursor.setAttribute(end, String(this.#x(index ?? 0)));
  }

  /** Where on the page the top of a layer's stem is. */
  clientPoint(index) {
    const { left, top } = this.element.getBoundingClientRect();
    return { x: left + this.#x(index), y: top + this.#y(this.#points[index].error) };
  }

  /** Layers may be less than a pixel apart, so height counts too: a spike is easy to hit. */
  #nearest({ clientX, clientY }) {
    const { left, top } = this.element.getBoundingClientRect();
    const distances = this.#points.map(({ error }, index) => {
      const above = Math.max(0, this.#y(error) - (clientY - top));
      return Math.abs(this.#x(index) - (clientX - left)) + Math.min(above / 8, 6);
    });
    return distances.reduce((best, each, index) => (each < distances[best] ? index : best), 0);
  }

  #hover(event) {
    const index = this.#nearest(event);
    const { op, name, error, accumulated } = this.#points[index];
    const sum = accumulated === null ? "" : `, accumulated ${figure(accumulated)}`;
    this.#tip.textContent = `${op} ${name}\nown ${figure(error)}${sum}`;
    this.#tip.hidden = false;
    const x = this.#x(index);
    const fits = x + 12 + this.#tip.offsetWidth < this.element.clientWidth;
    this.#tip.style.left = `${Math.max(0, fits ? x + 12 : x - 12 - this.#tip.offsetWidth)}px`;
    this.#tip.style.top = `${TOP}px`;
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width) return;
    const points = this.#points;
    const [low, high] = decades(points);
    const floor = height - BOTTOM;
    const step = (width - LEFT - RIGHT) / Math.max(1, points.length);
    const level = (power) => TOP + ((high - power) / (high - low)) * (floor - ZERO_BAND - TOP);
    const x = (index) => LEFT + (index + 0.5) * step;
    const y = (error) => {
      if (error === "inf") return TOP;
      return error > 0 ? level(Math.max(low, Math.min(high, Math.log10(error)))) : floor;
    };
    this.#x = x;
    this.#y = y;

    const axis = [shape("line", "wb-grid", { x1: LEFT, x2: width - RIGHT, y1: floor, y2: floor })];
    for (let power = high; power >= low; power -= Math.ceil((high - low) / 5)) {
      const at = level(power);
      const text = power >= -1 ? String(10 ** power) : `1e${power}`;
      axis.push(shape("line", "wb-grid", { x1: LEFT, x2: width - RIGHT, y1: at, y2: at }));
      axis.push(shape("text", "wb-end", { x: LEFT - 6, y: at + 3.5 }, text));
    }
    const last = `layer ${points.length.toLocaleString()}`;
    axis.push(shape("text", "wb-start", { x: LEFT, y: height - 5 }, "inputs"));
    axis.push(shape("text", "wb-end", { x: width - RIGHT, y: height - 5 }, last));

    const having = (verdict) => [...points.entries()].filter(([, p]) => p.verdict === verdict);
    const stems = (verdict) =>
      having(verdict)
        .map(([index, { error }]) => `M${x(index)} ${floor}V${Math.min(y(error), floor - 1)}`)
        .join("");
    const thick = { "stroke-width": Math.max(1, Math.min(6, step * 0.6)) };
    // Shapes and masks stay exact after the data has drifted, and would tear the line apart.
    const drifts = points.findIndex(({ accumulated }) => accumulated);
    const line = [...points.entries()]
      .filter(([index, { accumulated }]) => accumulated || (accumulated === 0 && index < drifts))
      .map(([index, { accumulated }]) => `${x(index)},${y(accumulated)}`);
    this.#cursor.setAttribute("y1", "2");
    this.#cursor.setAttribute("y2", String(floor + 4));
    fill(this.#svg, [
      axis,
      this.#cursor,
      shape("path", "wb-own", { d: stems("right"), ...thick }),
      shape("path", "wb-skipped", { d: stems("not checked"), ...thick }),
      shape("polyline", "wb-accumulated", { points: line.join(" ") }),
      shape("path", "wb-faulty", { d: stems("wrong"), ...thick }),
      having("wrong").map(([index, { error }]) =>
        shape("circle", "wb-faulty", { cx: x(index), cy: y(error), r: 3.5 }),
      ),
    ]);
    this.choose(this.#chosen);
  }
}
