// Copies a scene onto a canvas (see drawing/figures.py), leaving out what cannot be seen.

const FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif";
const ARROW_LENGTH = 6;
const ARROW_HALF_WIDTH = 3.2;
const SMALLEST_TEXT_ZOOM = 0.38;
const LABEL_REACH = 200; // a shape label may hang this far out of its box

export function paint(context, scene, camera, colour, { selection, hits, hovered, wire }) {
  const seen = camera.window;
  const inView = (box) =>
    box.y <= seen.y + seen.height &&
    box.y + box.height + 20 >= seen.y &&
    box.x <= seen.x + seen.width &&
    box.x + box.width + LABEL_REACH >= seen.x;
  const boxes = scene.boxes.filter(inView);
  const edges = scene.edges.filter(
    ({ points }) => points[0][1] <= seen.y + seen.height && points.at(-1)[1] >= seen.y,
  );
  const isLit = (key) => selection.has(key) || key === hovered?.key;
  const lit = edges.filter((edge) => isLit(edge.source) || edge.targets.some(isLit));
  const detailed = camera.zoom >= SMALLEST_TEXT_ZOOM;
  const hairline = 0.7 / camera.zoom;

  for (const box of boxes) if (box.kind === "frame") paintBox(context, box, colour, detailed);
  paintEdges(context, edges, colour("edge"), Math.max(1.2, hairline));
  paintEdges(context, lit, colour("accent"), Math.max(2, 2 * hairline));
  for (const box of boxes) {
    if (hits.has(box.key)) paintRing(context, box, colour("hit"), 6, 1, camera.zoom);
    if (box.kind !== "frame") paintBox(context, box, colour, detailed);
    if (isLit(box.key)) {
      const gap = box.kind === "frame" ? 0 : 3;
      paintRing(context, box, colour("accent"), selection.has(box.key) ? 2.5 : 1, gap, camera.zoom);
    }
  }
  if (!detailed) paintFrameNames(context, boxes, camera, colour);
  if (wire) paintEdges(context, [{ points: wire, arrow: true, dashed: true }], colour("accent"), 2);
}

function paintEdges(context, edges, colour, width) {
  const [solid, dashed, heads] = [new Path2D(), new Path2D(), new Path2D()];
  for (const edge of edges) {
    const path = edge.dashed ? dashed : solid;
    let [x0, y0] = edge.points[0];
    path.moveTo(x0, y0);
    for (let i = 1; i < edge.points.length; i++) {
      const [x, end] = edge.points[i];
      const isTip = edge.arrow && i === edge.points.length - 1;
      const y = isTip ? end - ARROW_LENGTH : end;
      path.bezierCurveTo(x0, (y0 + y) / 2, x, (y0 + y) / 2, x, y);
      if (isTip) {
        heads.moveTo(x, end);
        heads.lineTo(x - ARROW_HALF_WIDTH, y);
        heads.lineTo(x + ARROW_HALF_WIDTH, y);
      }
      [x0, y0] = [x, y];
    }
  }
  context.strokeStyle = context.fillStyle = colour;
  context.lineWidth = width;
  context.stroke(solid);
  context.setLineDash([4, 3]);
  context.stroke(dashed);
  context.setLineDash([]);
  context.fill(heads);
}

function paintBox(context, box, colour, detailed) {
  if (!detailed && box.kind !== "frame") {
    context.fillStyle = colour(box.colour);
    context.fillRect(box.x, box.y, box.width, box.height);
    return;
  }
  context.translate(box.x, box.y);
  context.lineWidth = 1;
  for (const [x, y, width, height, radius, fill, stroke] of box.rects) {
    context.beginPath();
    context.roundRect(x, y, width, height, radius);
    context.fillStyle = colour(fill);
    context.fill();
    if (stroke) {
      context.strokeStyle = colour(stroke);
      context.stroke();
    }
  }
  context.lineWidth = 1.6;
  for (const [points, role] of detailed ? box.strokes : []) {
    context.beginPath();
    points.forEach(([x, y]) => context.lineTo(x, y));
    context.strokeStyle = colour(role);
    context.stroke();
  }
  for (const [x, y, width, text, size, bold, role] of detailed ? box.texts : []) {
    context.font = `${bold ? "bold " : ""}${size}px ${FONT}`;
    context.fillStyle = colour(role);
    context.fillText(text, x, y, width + 2);
  }
  context.translate(-box.x, -box.y);
}

function paintRing(context, box, colour, thickness, gap, zoom) {
  const radius = (box.rects[0]?.[4] ?? 5) + gap;
  context.beginPath();
  context.roundRect(box.x - gap, box.y - gap, box.width + 2 * gap, box.height + 2 * gap, radius);
  context.strokeStyle = colour;
  context.lineWidth = thickness / Math.min(1, zoom);
  context.stroke();
}

/** From afar, only the names of large frames are written, beside them and at a fixed size. */
function paintFrameNames(context, boxes, { zoom }, colour) {
  context.font = `${11 / zoom}px ${FONT}`;
  context.fillStyle = colour("muted");
  context.textAlign = "right";
  let taken = -Infinity;
  const frames = boxes.filter((box) => box.kind === "frame" && box.height * zoom > 24);
  for (const box of frames.sort((a, b) => a.y - b.y)) {
    if ((box.y - taken) * zoom < 14) continue;
    context.fillText(box.title.slice(0, 30), box.x - 6 / zoom, box.y + 10 / zoom);
    taken = box.y;
  }
  context.textAlign = "left";
}
