// A scene that can be panned, zoomed and pointed at. Python lays it out; this only shows it.

import { boundsOf, Camera } from "./camera.js";
import { fill, h, iconButton } from "./dom.js";
import { listenToKeys, listenToPointer } from "./gestures.js";
import { Minimap } from "./minimap.js";
import { boxAt, framesAt, nearestTo, topmost } from "./navigation.js";
import { paint } from "./painter.js";

const TIP_DELAY = 450;
const HELP =
  "Graph. Arrow keys follow edges, Enter opens a group, Backspace closes it, " +
  "plus and minus zoom, F fits all.";

export class GraphCanvas {
  scene = { width: 0, height: 0, boxes: [], edges: [] };
  camera = new Camera();
  twin = null;
  #byKey = new Map();
  #state = { selection: new Set(), hits: new Set(), hovered: undefined, wire: null };
  #colours = new Map();
  #surface = h("canvas.wb-surface");
  #trail = h("div.wb-trail");
  #tip = h("div.wb-tip", { hidden: true });
  #minimap = new Minimap((x, y) => this.move((camera) => camera.centreOn(x, y)));
  #minimapIsStale = true;
  #waiting = []; // camera moves asked for before the canvas had a size
  #frame = null;
  #tipTimer = null;
  #handlers;
  #resizes;

  /** Handlers: onSelect(box, event), onActivate(box), onConnect(from, to), onKey(event). */
  constructor(parent, handlers = {}) {
    this.#handlers = handlers;
    const zoom = (factor) => () => this.steer((camera) => camera.zoomBy(factor));
    const controls = h(
      "div.wb-zoom",
      iconButton("plus", "Zoom in (+, or Ctrl and the wheel)", zoom(1.25)),
      iconButton("minus", "Zoom out (-)", zoom(0.8)),
      iconButton("fit", "Fit all (F)", () => this.steer((camera) => camera.fit())),
    );
    this.element = h(
      "div.wb-canvas",
      { tabIndex: 0, role: "application", "aria-label": HELP, graphCanvas: this },
      [this.#surface, this.#trail, controls, this.#minimap.element, this.#tip],
    );
    parent.append(this.element);
    listenToPointer(this, this.#surface, handlers);
    listenToKeys(this, handlers);
    this.#resizes = new ResizeObserver(() => this.#resize());
    this.#resizes.observe(this.element);
  }

  dispose() {
    this.#resizes.disconnect();
    cancelAnimationFrame(this.#frame);
    clearTimeout(this.#tipTimer);
  }

  /**
   * Shows a scene without losing the user's place: the box `anchor`, the selected one or the one
   * nearest the middle stays where it is. `scene.focus` lists boxes to frame instead, and
   * `scene.renamed` has the new keys of boxes that are the same as before.
   */
  setScene(scene, anchor) {
    if (!scene?.boxes) return;
    const before = this.scene.boxes.map((box) => ({
      ...box,
      key: scene.renamed?.[box.key] ?? box.key,
    }));
    this.scene = scene;
    this.#byKey = new Map(scene.boxes.map((box) => [box.key, box]));
    this.camera.scene = { width: scene.width, height: scene.height };
    this.#minimapIsStale = true;
    this.hover(undefined);
    const { x, y, width, height } = this.camera.window;
    const kept = before.filter((box) => box.kind !== "stub" && this.box(box.key));
    const closed = kept.filter((box) => box.kind !== "frame");
    const old =
      kept.find((box) => box.key === anchor) ??
      closed.find((box) => this.#state.selection.has(box.key) && this.camera.shows(box)) ??
      nearestTo(closed.length ? closed : kept, x + width / 2, y + height / 2);
    const focus = (scene.focus ?? []).map((key) => this.box(key)).filter(Boolean);
    if (focus.length) this.move((camera) => camera.frame(boundsOf(focus), topmost(focus)));
    else if (!old || this.#waiting.length) this.start();
    else this.#keepInPlace(old, old.key === anchor);
  }

  #keepInPlace(old, wasToggled) {
    const now = this.box(old.key);
    this.move((camera) => {
      camera.x += now.x + now.width / 2 - (old.x + old.width / 2);
      camera.y += now.y - old.y;
      camera.keepWidthInView();
      if (wasToggled) camera.makeRoomFor(now);
      else if (!this.scene.boxes.some((box) => camera.shows(box))) camera.reveal(now);
    });
  }

  /** Goes to the inputs, at a readable size. */
  start() {
    const first = topmost(this.scene.boxes.filter((box) => box.kind !== "frame"));
    const whole = { x: 15, y: 0, width: this.scene.width - 30, height: this.scene.height };
    if (first) this.move((camera) => camera.frame(whole, first));
    else this.#repaint();
  }

  box(key) {
    return this.#byKey.get(key);
  }

  /** The first selected box that is in the scene. */
  get current() {
    return [...this.#state.selection].map((key) => this.box(key)).find(Boolean);
  }

  setSelection(keys) {
    this.#state.selection = new Set(keys);
    this.#minimapIsStale = true;
    this.#repaint();
  }

  /** Marks the boxes that match a search. */
  setHits(keys) {
    this.#state.hits = new Set(keys);
    this.#repaint();
  }

  reveal(key) {
    const box = this.box(key);
    if (box) this.move((camera) => camera.reveal(box));
  }

  scenePoint(clientX, clientY) {
    const { left, top } = this.#surface.getBoundingClientRect();
    return this.camera.toScene(clientX - left, clientY - top);
  }

  /** Where on the page to point at a box. */
  clientPoint(box) {
    const { left, top } = this.#surface.getBoundingClientRect();
    const { x, y } = this.camera.toScreen(box.x + Math.min(box.width / 2, 60), box.y + 10);
    return { x: left + x, y: top + y };
  }

  boxAt(clientX, clientY) {
    const { x, y } = this.scenePoint(clientX, clientY);
    return boxAt(this.scene, x, y);
  }

  /** Selects a box, or nothing, as the user did. */
  choose(box, event) {
    this.setSelection(box ? [box.key] : []);
    this.#handlers.onSelect?.(box, event);
  }

  /** A stub leads to its other ends in turn; anything else is the owner's to open. */
  activate(box) {
    if (box.kind !== "stub") return this.#handlers.onActivate?.(box);
    box.visits = (box.visits ?? -1) + 1;
    const far = this.box(box.jumps[box.visits % box.jumps.length]);
    this.choose(far, new Event("jump"));
    this.reveal(far.key);
  }

  move(change) {
    if (this.camera.screen.height) change(this.camera);
    else this.#waiting.push(change);
    this.#tip.hidden = true;
    this.#repaint();
  }

  /** A pan or zoom by the user, which the canvas beside this one repeats. */
  steer(change) {
    this.move(change);
    this.twin?.move(change);
  }

  showWire(points) {
    this.#state.wire = points;
    this.#repaint();
  }

  hover(box, event) {
    if (box === this.#state.hovered) return;
    this.#state.hovered = box;
    this.#surface.style.cursor = box ? "pointer" : "";
    this.#tip.hidden = true;
    clearTimeout(this.#tipTimer);
    if (box?.tip && event) this.#tipTimer = setTimeout(() => this.#showTip(box), TIP_DELAY);
    this.#repaint();
  }

  recolour() {
    this.#colours.clear();
    this.#minimapIsStale = true;
    this.#repaint();
  }

  #showTip(box) {
    const tip = Object.assign(this.#tip, { textContent: box.tip, hidden: false });
    const { width, height } = this.camera.screen;
    const { x, y } = this.camera.toScreen(box.x + box.width, box.y);
    tip.style.left = "0";
    tip.style.left = `${Math.max(4, Math.min(x + 10, width - tip.offsetWidth - 4))}px`;
    tip.style.top = `${Math.max(4, Math.min(y, height - tip.offsetHeight - 4))}px`;
  }

  #colour = (role) => {
    if (!this.#colours.get(role)) {
      this.#colours.set(role, getComputedStyle(this.element).getPropertyValue(`--wb-${role}`));
    }
    return this.#colours.get(role);
  };

  #resize() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !height) return;
    const { camera } = this;
    camera.x -= (width - camera.screen.width) / 2 / camera.zoom;
    camera.screen = { width, height };
    this.#minimapIsStale = true;
    this.#waiting.splice(0).forEach((change) => change(camera));
    this.#paint();
  }

  #repaint() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (this.camera.screen.height) this.#paint();
    });
  }

  #paint() {
    const { camera, scene } = this;
    const ratio = devicePixelRatio;
    const size = [camera.screen.width, camera.screen.height].map((n) => Math.round(n * ratio));
    if (this.#surface.width !== size[0] || this.#surface.height !== size[1]) {
      [this.#surface.width, this.#surface.height] = size;
    }
    const context = this.#surface.getContext("2d", { alpha: false });
    context.resetTransform();
    context.fillStyle = this.#colour("paper");
    context.fillRect(0, 0, size[0], size[1]);
    const scale = camera.zoom * ratio;
    context.setTransform(
      scale,
      0,
      0,
      scale,
      -Math.round(camera.x * scale),
      -Math.round(camera.y * scale),
    );
    paint(context, scene, camera, this.#colour, this.#state);
    if (this.#minimapIsStale && scene.width) {
      this.#minimap.draw(scene, camera.screen, this.#colour, this.#state.selection);
    }
    this.#minimapIsStale = false;
    this.#minimap.track(camera);
    this.#showTrail();
    this.element.dataset.boxes = String(scene.boxes.length);
  }

  /** Names the frames whose headings have scrolled out of sight. */
  #showTrail() {
    const { x, y, width, height } = this.camera.window;
    const frames = framesAt(this.scene, x + width / 2, y + height / 4).filter(
      (box) => box.y + 20 < y,
    );
    const path = frames.map((frame) => frame.key).join("\n");
    if (path === this.#trail.dataset.path) return;
    this.#trail.dataset.path = path;
    const crumb = ({ key, title }) =>
      h(
        "button",
        { title: "Close this group", onclick: () => this.activate(this.box(key)) },
        title,
      );
    fill(this.#trail, frames.map(crumb));
  }
}
