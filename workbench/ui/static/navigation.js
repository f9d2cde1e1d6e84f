// Questions about where boxes lie, for the mouse and the arrow keys.

const HEADING = 26;

const centre = (box) => box.x + box.width / 2;

const holds = (box, x, y) =>
  x >= box.x && x <= box.x + box.width && y >= box.y && y <= box.y + box.height;

function least(boxes, cost) {
  return boxes.reduce((best, box) => (best && cost(best) <= cost(box) ? best : box), undefined);
}

/** A frame is picked by its heading only, so that a drag inside it pans. */
export function boxAt(scene, x, y) {
  const isHit = (box) => holds(box, x, y) && (box.kind !== "frame" || y <= box.y + HEADING);
  return scene.boxes.findLast(isHit);
}

/** The frames around a point, outermost first. */
export function framesAt(scene, x, y) {
  return scene.boxes.filter((box) => box.kind === "frame" && holds(box, x, y));
}

export function isOnChevron(box, x, y) {
  return box.opens && x - box.x < 22 && y - box.y < HEADING;
}

export function nearestTo(boxes, x, y) {
  return least(boxes, (box) => Math.hypot(centre(box) - x, box.y + box.height / 2 - y));
}

/** Of several in one row, the first, as a scene lists its main path before the rest. */
export function topmost(boxes) {
  return least(boxes, (box) => box.y);
}

/** Up and down follow edges; left and right go to the nearest box on that side. */
export function neighbour(scene, from, direction) {
  const closed = scene.boxes.filter((box) => box.kind !== "frame" && box.kind !== "stub");
  if (direction === "left" || direction === "right") {
    const sign = direction === "left" ? -1 : 1;
    const beside = closed.filter((box) => sign * (centre(box) - centre(from)) > from.width / 2);
    return least(
      beside,
      (box) => Math.abs(centre(box) - centre(from)) + 4 * Math.abs(box.y - from.y),
    );
  }
  const linked = new Set(
    direction === "down"
      ? scene.edges.filter((edge) => edge.source === from.key).flatMap((edge) => edge.targets)
      : scene.edges.filter((edge) => edge.targets.includes(from.key)).map((edge) => edge.source),
  );
  let choices = scene.boxes.filter((box) => linked.has(box.key));
  if (!choices.length && from.kind === "frame") {
    choices = closed.filter((box) => box.y > from.y === (direction === "down"));
  }
  return nearestTo(choices, centre(from), from.y);
}
