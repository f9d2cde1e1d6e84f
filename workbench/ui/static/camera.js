// Which part of the scene is on screen. `x` and `y` are the scene point at the top left corner.

const LARGEST_ZOOM = 3;

export function boundsOf(boxes) {
  let [x, y, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const box of boxes) {
    x = Math.min(x, box.x);
    y = Math.min(y, box.y);
    right = Math.max(
      right,
      box.x + box.width,
      ...box.texts.map(([x, , width]) => box.x + x + width),
    );
    bottom = Math.max(bottom, box.y + box.height);
  }
  return { x, y, width: right - x, height: bottom - y };
}

export class Camera {
  x = 0;
  y = 0;
  zoom = 1;
  smallestReadable = 0.72;
  screen = { width: 0, height: 0 };
  scene = { width: 0, height: 0 };

  /** The part of the scene in view. */
  get window() {
    const { x, y, zoom, screen } = this;
    return { x, y, width: screen.width / zoom, height: screen.height / zoom };
  }

  toScene(x, y) {
    return { x: this.x + x / this.zoom, y: this.y + y / this.zoom };
  }

  toScreen(x, y) {
    return { x: (x - this.x) * this.zoom, y: (y - this.y) * this.zoom };
  }

  shows(box, margin = 0) {
    const { x, y, width, height } = this.window;
    const across = box.x - margin >= x && box.x + box.width + margin <= x + width;
    return across && box.y - margin >= y && box.y + box.height + margin <= y + height;
  }

  pan(dx, dy) {
    const { width, height } = this.window;
    // Some of the scene always stays in view.
    const clamp = (at, seen, size) => Math.min(Math.max(at, -0.8 * seen), size - 0.2 * seen);
    this.x = clamp(this.x + dx / this.zoom, width, this.scene.width);
    this.y = clamp(this.y + dy / this.zoom, height, this.scene.height);
  }

  zoomBy(factor, x = this.screen.width / 2, y = this.screen.height / 2) {
    const fixed = this.toScene(x, y);
    const smallest = Math.min(0.4, this.#zoomFor(this.scene) * 0.8);
    this.zoom = Math.min(Math.max(this.zoom * factor, smallest), LARGEST_ZOOM);
    this.x = fixed.x - x / this.zoom;
    this.y = fixed.y - y / this.zoom;
  }

  centreOn(x, y) {
    const { width, height } = this.window;
    this.x = x - width / 2;
    this.y = y - height / 2;
  }

  fit() {
    this.zoom = Math.min(1, this.#zoomFor(this.scene));
    this.centreOn(this.scene.width / 2, this.scene.height / 2);
  }

  /** As much as can be read at once: the scene, else `area`, else from its `first` box on. */
  frame(area, first) {
    const whole = this.#zoomFor(this.scene);
    if (whole >= this.smallestReadable) return this.fit();
    const padded = { width: area.width + 30, height: area.height + 60 };
    const across = this.screen.width / padded.width;
    const wish = [this.#zoomFor(padded), across].find((zoom) => zoom >= this.smallestReadable);
    this.zoom = Math.min(1, wish ?? 0.85);
    const { width, height } = this.window;
    const column = padded.width <= width + 1 ? area : first;
    this.centreOn(column.x + column.width / 2, area.y + area.height / 2);
    if (padded.height > height + 1) this.y = first.y - 30;
    this.avoidEmptySpace();
  }

  /** Brings a box into view at a readable size, moving only if that is needed. */
  reveal(box) {
    const heading = { ...box, width: Math.min(box.width, 300), height: Math.min(box.height, 120) };
    if (this.zoom >= 0.5 && this.shows(heading, 12)) return;
    if (this.zoom < 0.5) this.zoom = 1;
    const column = box.width < this.window.width ? box : heading;
    this.centreOn(column.x + column.width / 2, heading.y + heading.height / 2);
    this.avoidEmptySpace();
  }

  /** After a group has opened or closed: shows as much of it as fits, its heading first. */
  makeRoomFor(box) {
    const { width, height } = this.window;
    this.y = Math.min(Math.max(this.y, box.y + box.height + 20 - height), box.y - 20);
    if (box.width < width) {
      this.x = Math.min(Math.max(this.x, box.x + box.width - width), box.x);
    }
    this.avoidEmptySpace();
  }

  /** After a new layout: if the scene is narrow enough to be seen in full, it is. */
  keepWidthInView() {
    const { x, width } = this.window;
    const spare = width - this.scene.width;
    if (spare >= 0 && (x > 0 || x < -spare)) this.x = -spare / 2;
  }

  avoidEmptySpace() {
    const { width, height } = this.window;
    const settle = (at, seen, size) =>
      size <= seen ? (size - seen) / 2 : Math.min(Math.max(at, 0), size - seen);
    this.x = settle(this.x, width, this.scene.width);
    this.y = settle(this.y, height, this.scene.height);
  }

  #zoomFor({ width, height }) {
    return Math.min(this.screen.width / width, this.screen.height / height);
  }
}
