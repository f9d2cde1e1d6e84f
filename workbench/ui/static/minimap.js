// The whole scene in a corner, with the part on screen marked. Click or drag to go there.

import { h } from "./dom.js";

const [WIDEST, TALLEST, NARROWEST] = [130, 170, 36];

export class Minimap {
  #picture = h("canvas");
  #marker = h("div.wb-minimap-window");
  #scale = { x: 1, y: 1 };
  element = h("div.wb-minimap", { title: "Click or drag to move" }, this.#picture, this.#marker);

  constructor(goTo) {
    const follow = (event) => {
      if (!event.buttons) return;
      const { left, top } = this.#picture.getBoundingClientRect();
      goTo((event.clientX - left) / this.#scale.x, (event.clientY - top) / this.#scale.y);
    };
    this.element.onpointermove = follow;
    this.element.onpointerdown = (event) => {
      this.element.setPointerCapture(event.pointerId);
      follow(event);
    };
  }

  /** A long, thin scene is stretched across, or it would be a line. */
  draw(scene, screen, colour, selection) {
    const [widest, tallest] = [
      Math.min(WIDEST, screen.width / 6),
      Math.min(TALLEST, screen.height / 4),
    ];
    const fit = Math.min(widest / scene.width, tallest / scene.height);
    const width = Math.round(Math.max(NARROWEST, scene.width * fit));
    const height = Math.round(Math.max(NARROWEST, scene.height * fit));
    this.#scale = { x: width / scene.width, y: height / scene.height };
    const { x, y } = this.#scale;
    this.#picture.width = width * devicePixelRatio;
    this.#picture.height = height * devicePixelRatio;
    Object.assign(this.#picture.style, { width: `${width}px`, height: `${height}px` });
    const context = this.#picture.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const block = (box, role, least) => {
      context.fillStyle = colour(role);
      const [across, down] = [Math.max(least, box.width * x), Math.max(least, box.height * y)];
      context.fillRect(box.x * x, box.y * y, across, down);
    };
    for (const box of scene.boxes) {
      context.globalAlpha = box.kind === "frame" ? 0.35 : 1;
      block(
        box,
        box.kind === "frame" ? "line" : box.colour === "terminal" ? "border" : box.colour,
        1,
      );
    }
    context.globalAlpha = 1;
    for (const box of scene.boxes) {
      if (selection.has(box.key) && box.kind !== "frame") block(box, "accent", 4);
    }
  }

  track(camera) {
    const { scene, window: seen } = camera;
    this.element.hidden = camera.shows({ x: 0, y: 0, ...scene }, -18);
    const { x, y } = this.#scale;
    const [left, top] = [Math.max(0, seen.x), Math.max(0, seen.y)];
    Object.assign(this.#marker.style, {
      left: `${left * x}px`,
      top: `${top * y}px`,
      width: `${(Math.min(scene.width, seen.x + seen.width) - left) * x}px`,
      height: `${(Math.min(scene.height, seen.y + seen.height) - top) * y}px`,
    });
  }
}
