// A chart that Python drew, with its marks made pickable (see drawing/charts/sheet.py).

import { fill, h } from "./dom.js";
import { update } from "./messages.js";

const NARROWEST = 420;
const RESIZE_DELAY = 120;
const SHORTEST_DRAG = 6;
const STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };

export class Chart {
  picture = { spots: [] };
  #current = -1;
  #dragStart = null;
  // As an image, the SVG can run no script.
  #image = h("img", { draggable: false });
  #selection = h("div");
  #hover = h("div.wb-spot.wb-hovered", { hidden: true });
  #band = h("div.wb-band", { hidden: true });
  #tip = h("div.wb-tip", { hidden: true });
  #handlers;

  /** Handlers: onPick(node or null), onWindow([start, stop] or null). */
  constructor(handlers) {
    this.#handlers = handlers;
    this.element = h(
      "div.wb-chart",
      {
        tabIndex: 0,
        role: "application",
        "aria-label": "Chart. The arrow keys select one mark after another.",
        chart: this,
        onpointerdown: (event) => this.#press(event),
        onpointermove: (event) => this.#move(event),
        onpointerup: (event) => this.#release(event),
        onpointercancel: () => this.#endDrag(),
        onpointerleave: () => this.#point(-1),
        onkeydown: (event) => this.#key(event),
      },
      [this.#image, this.#selection, this.#hover, this.#band, this.#tip],
    );
  }

  show(picture) {
    this.picture = picture;
    const { width, height, title: alt } = picture;
    const src = `data:image/svg+xml,${encodeURIComponent(picture.svg)}`;
    Object.assign(this.#image, { src, alt, width, height });
    this.element.dataset.title = alt;
    this.#current = -1;
    this.#point(-1);
  }

  highlight(indices) {
    const spots = indices.map((index) => this.picture.spots[index]).filter(Boolean);
    fill(
      this.#selection,
      spots.map((spot) => place(h("div.wb-spot"), spot)),
    );
    if (indices.length && !indices.includes(this.#current)) this.#current = indices[0];
  }

  #at({ clientX, clientY }) {
    const { left, top } = this.#image.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  /** Of overlapping marks, the smallest: the others can be reached around it. */
  #spotAt({ x, y }) {
    let [found, least] = [-1, Infinity];
    this.picture.spots.forEach((spot, index) => {
      const isInside =
        x >= spot.x && x <= spot.x + spot.width && y >= spot.y && y <= spot.y + spot.height;
      if (isInside && spot.width * spot.height <= least)
        [found, least] = [index, spot.width * spot.height];
    });
    return found;
  }

  #press(event) {
    if (event.button !== 0) return;
    this.element.focus({ preventScroll: true });
    this.element.setPointerCapture(event.pointerId);
    this.#dragStart = this.#at(event).x;
  }

  /** The stretch of the time axis that is being dragged over, if any. */
  #dragged(x) {
    const axis = this.picture.time_axis;
    if (this.#dragStart === null || !axis) return null;
    const within = (at) => Math.min(Math.max(at, axis.pixels[0]), axis.pixels[1]);
    const ends = [within(this.#dragStart), within(x)].sort((a, b) => a - b);
    return ends[1] - ends[0] >= SHORTEST_DRAG ? ends : null;
  }

  #move(event) {
    const at = this.#at(event);
    const ends = this.#dragged(at.x);
    this.#band.hidden = !ends;
    if (ends)
      place(this.#band, {
        x: ends[0],
        y: 0,
        width: ends[1] - ends[0],
        height: this.picture.height,
      });
    this.#point(ends ? -1 : this.#spotAt(at), at);
  }

  #release(event) {
    if (this.#dragStart === null) return;
    const at = this.#at(event);
    const ends = this.#dragged(at.x);
    this.#endDrag();
    if (!ends) return this.#pick(this.#spotAt(at));
    const { pixels, seconds } = this.picture.time_axis;
    const scale = (seconds[1] - seconds[0]) / (pixels[1] - pixels[0]);
    this.#handlers.onWindow(ends.map((x) => seconds[0] + (x - pixels[0]) * scale));
  }

  #endDrag() {
    this.#dragStart = null;
    this.#band.hidden = true;
  }

  #key(event) {
    const { spots, time_axis: axis } = this.picture;
    if (event.key === "Escape" && axis) {
      this.#handlers.onWindow(null);
    } else if (event.key in STEPS && spots.length) {
      this.#pick(Math.min(Math.max(this.#current + STEPS[event.key], 0), spots.length - 1));
      this.#hover.scrollIntoView({ block: "nearest" });
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }

  #pick(index) {
    this.#current = index;
    this.#point(index);
    this.#handlers.onPick(this.picture.spots[index]?.nodes[0] ?? null);
  }

  /** Outlines a mark, with its tip beside the pointer if that is given. */
  #point(index, at) {
    const spot = this.picture.spots[index];
    this.#hover.hidden = !spot;
    this.#tip.hidden = !spot || !at;
    this.element.style.cursor = spot?.nodes.length ? "pointer" : "";
    if (spot) place(this.#hover, spot);
    if (this.#tip.hidden) return;
    const tip = Object.assign(this.#tip, { textContent: spot.tip });
    tip.style.left = "0";
    const { scrollTop, clientHeight } = this.element.parentElement;
    const fitsBelow = at.y + 18 + tip.offsetHeight < scrollTop + clientHeight;
    tip.style.top = `${fitsBelow ? at.y + 18 : Math.max(scrollTop, at.y - 12 - tip.offsetHeight)}px`;
    tip.style.left = `${Math.max(0, Math.min(at.x + 12, this.picture.width - tip.offsetWidth - 4))}px`;
  }
}

/** Keeps the model's `width` at the room in `page`, until the function that it returns is called. */
export function followWidth(model, page) {
  let timer;
  const resizes = new ResizeObserver(() => {
    const width = Math.max(page.clientWidth, NARROWEST);
    clearTimeout(timer);
    if (!page.clientWidth || width === model.get("width")) return;
    timer = setTimeout(() => update(model, { width }), RESIZE_DELAY);
  });
  resizes.observe(page);
  return () => {
    resizes.disconnect();
    clearTimeout(timer);
  };
}

function place(element, { x, y, width, height }) {
  element.style.cssText = `left: ${x}px; top: ${y}px; width: ${width}px; height: ${height}px`;
  return element;
}
