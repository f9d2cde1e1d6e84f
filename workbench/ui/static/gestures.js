// Turns the mouse and the keyboard into actions on a GraphCanvas.

import { framesAt, isOnChevron, nearestTo, neighbour } from "./navigation.js";

const DRAG_THRESHOLD = 4;
const ARROWS = {
  ArrowUp: ["up", 0, -1],
  ArrowDown: ["down", 0, 1],
  ArrowLeft: ["left", -1, 0],
  ArrowRight: ["right", 1, 0],
};

export function listenToPointer(canvas, surface, handlers) {
  let press = null;
  let toggledByClick = false;

  surface.onpointerdown = (event) => {
    if (event.button > 1) return;
    canvas.element.focus({ preventScroll: true });
    surface.setPointerCapture(event.pointerId);
    const box = canvas.boxAt(event.clientX, event.clientY);
    press = { x: event.clientX, y: event.clientY, box, dragging: false };
    canvas.hover(undefined);
  };

  surface.onpointermove = (event) => {
    const { clientX: x, clientY: y } = event;
    if (!press) return canvas.hover(canvas.boxAt(x, y), event);
    press.dragging ||= Math.hypot(x - press.x, y - press.y) > DRAG_THRESHOLD;
    if (!press.dragging) return;
    if (handlers.onConnect && press.box?.kind === "node") {
      const { box } = press;
      const end = canvas.scenePoint(x, y);
      canvas.showWire([
        [box.x + box.width / 2, box.y + box.height],
        [end.x, end.y],
      ]);
      canvas.hover(canvas.boxAt(x, y));
    } else {
      canvas.steer((camera) => camera.pan(press.x - x, press.y - y));
      Object.assign(press, { x, y });
    }
  };

  surface.onpointerup = (event) => {
    if (!press) return;
    const { box, dragging } = press;
    press = null;
    canvas.showWire(null);
    if (dragging) {
      const target = canvas.boxAt(event.clientX, event.clientY);
      const joinsNodes = box?.kind === "node" && target?.kind === "node" && target !== box;
      if (joinsNodes) handlers.onConnect?.(box, target);
      return;
    }
    const { x, y } = canvas.scenePoint(event.clientX, event.clientY);
    toggledByClick = box && (box.kind === "stub" || isOnChevron(box, x, y));
    if (toggledByClick) canvas.activate(box);
    else canvas.choose(box, event);
  };

  surface.onpointercancel = () => {
    press = null;
    canvas.showWire(null);
  };
  surface.onpointerleave = () => canvas.hover(undefined);

  surface.ondblclick = (event) => {
    const box = canvas.boxAt(event.clientX, event.clientY);
    if (box && !toggledByClick) canvas.activate(box);
  };

  // Until the picture is clicked, the wheel goes on scrolling the notebook.
  const onWheel = (event) => {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && document.activeElement !== canvas.element) return;
    event.preventDefault();
    event.stopPropagation();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    const factor = Math.exp(-Math.max(-25, Math.min(25, dy)) / 100);
    if (zooms) canvas.steer((camera) => camera.zoomBy(factor, event.offsetX, event.offsetY));
    else canvas.steer((camera) => (event.shiftKey && !dx ? camera.pan(dy, 0) : camera.pan(dx, dy)));
  };
  surface.addEventListener("wheel", onWheel, { passive: false });
}

export function listenToKeys(canvas, handlers) {
  canvas.element.onkeydown = (event) => {
    if (event.target !== canvas.element) return;
    handlers.onKey?.(event);
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = keyAction(canvas, event);
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  };
}

function keyAction(canvas, event) {
  const { scene, current } = canvas;
  if (event.key in ARROWS) {
    const [direction, dx, dy] = ARROWS[event.key];
    if (event.shiftKey) return () => canvas.steer((camera) => camera.pan(80 * dx, 80 * dy));
    return () => {
      const { x, y, width } = canvas.camera.window;
      const closed = scene.boxes.filter((box) => box.kind === "node" || box.kind === "group");
      const box = current
        ? neighbour(scene, current, direction)
        : nearestTo(closed, x + width / 2, y);
      if (!box) return;
      canvas.choose(box, event);
      canvas.reveal(box.key);
    };
  }
  const page = (sign) => canvas.steer((camera) => camera.pan(0, sign * 0.8 * camera.screen.height));
  const zoom = (factor) => canvas.steer((camera) => camera.zoomBy(factor));
  const fit = () => canvas.steer((camera) => camera.fit());
  const closeAround = () => {
    const around = framesAt(scene, current.x + 1, current.y + 1).findLast((frame) => frame.opens);
    if (!around) return;
    canvas.choose(around, event);
    canvas.activate(around);
  };
  return {
    Enter: current && !event.shiftKey && (() => canvas.activate(current)),
    Backspace: current && closeAround,
    Escape: () => (current ? canvas.choose(undefined, event) : canvas.element.blur()),
    Home: () => canvas.start(),
    PageUp: () => page(-1),
    PageDown: () => page(1),
    "+": () => zoom(1.25),
    "=": () => zoom(1.25),
    "-": () => zoom(0.8),
    0: () => zoom(1 / canvas.camera.zoom),
    f: fit,
    F: fit,
  }[event.key];
}
