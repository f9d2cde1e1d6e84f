// The graph builder (see builder/widget.py).

import { GraphCanvas } from "./canvas.js";
import { button, fill, h, iconButton, setPressed } from "./dom.js";
import { send, update } from "./messages.js";
import { nodeForm } from "./node_form.js";
import { DRAGGED_OP, palette } from "./palette.js";
import { view } from "./view.js";

const READABLE = 0.7; // zoom
const BACKENDS = ["interpreter", "opencl"];

export default view("wb-builder", (context) => {
  const { model, root, watch, picks } = context;
  const toCanvas = () => canvas.element.focus({ preventScroll: true });
  const ops = palette(model.get("palette"), {
    onAdd(op, insert) {
      send(model, "add", { op, insert });
      if (!ops.element.contains(document.activeElement)) toCanvas();
    },
    onLeave: toCanvas,
  });
  const form = nodeForm(context, toCanvas);
  const middle = h("div.wb-middle");
  const hint = h("div.wb-hint.wb-muted", "Start with an Input from the list on the left.");

  let toggled;
  const canvas = new GraphCanvas(middle, {
    onSelect(box, event) {
      const extend =
        event.type === "pointerup" && (event.shiftKey || event.ctrlKey || event.metaKey);
      if (extend) canvas.setSelection(model.get("form").keys);
      picks.pick({ key: box?.key ?? "", node: box?.node ?? null, extend });
    },
    onActivate(box) {
      if (!box.opens) return form.focus();
      toggled = box.key;
      send(model, "toggle", { key: box.key });
    },
    onConnect: (from, to) => send(model, "wire", { source: from.node, target: to.node }),
    onKey(event) {
      const action = keyAction(model, event, ops.focus);
      if (!action) return;
      event.preventDefault();
      event.stopPropagation();
      action();
    },
  });
  canvas.element.append(hint);
  acceptDrops(model, canvas);
  const columns = h("div.wb-columns", ops.element, middle, form.element);
  root.append(toolbar(context, toCanvas), columns, codeDrawer(context), noticeBar(context));
  const resizes = new ResizeObserver(() => keepInSight(canvas));
  resizes.observe(canvas.element);

  // The scene, the form and the status come in one message, in any order.
  let revealed = 0;
  const highlight = () => {
    const { keys, reveals } = model.get("form");
    canvas.setSelection(keys);
    if (reveals !== revealed) canvas.reveal(keys.at(-1));
    revealed = reveals;
  };
  const refresh = () => {
    const scene = model.get("scene");
    if (scene !== canvas.scene) {
      canvas.setScene(scene, toggled);
      if (!toggled) keepInSight(canvas);
      toggled = undefined;
    }
    picks.whenAnswered(highlight);
    hint.hidden = !model.get("status").empty;
  };
  ["scene", "form", "status"].forEach((trait) => watch(trait, refresh));
  return () => {
    resizes.disconnect();
    canvas.dispose();
  };
});

/** While the whole graph can be read at once, it stays in view as it grows. */
function keepInSight(canvas) {
  const { width, height } = canvas.scene;
  const { screen, zoom } = canvas.camera;
  if (
    zoom <= 1 &&
    width &&
    width * READABLE <= screen.width &&
    height * READABLE <= screen.height
  ) {
    canvas.move((camera) => camera.fit());
  }
}

function keyAction(model, event, focusPalette) {
  const ask = (action) => () => send(model, action);
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    return { z: ask(event.shiftKey ? "redo" : "undo"), y: ask("redo") }[key];
  }
  // On a group, Backspace closes it; a Mac has no other key for deleting a node.
  const backspace = model.get("form").count === 1 && ask("delete");
  return {
    delete: ask("delete"),
    backspace,
    a: focusPalette,
    "/": focusPalette,
    w: ask("fill"),
    r: ask("run"),
  }[key];
}

function acceptDrops(model, canvas) {
  canvas.element.ondragover = (event) => {
    if (!event.dataTransfer.types.includes(DRAGGED_OP)) return;
    event.preventDefault();
    canvas.hover(canvas.boxAt(event.clientX, event.clientY));
  };
  canvas.element.ondrop = (event) => {
    const op = event.dataTransfer.getData(DRAGGED_OP);
    if (!op) return;
    event.preventDefault();
    event.stopPropagation();
    // No node has the id -1, so an op that is dropped on the paper stays unconnected.
    const after = canvas.boxAt(event.clientX, event.clientY)?.node ?? -1;
    send(model, "add", { op, after, insert: event.shiftKey });
    canvas.element.focus({ preventScroll: true });
  };
}

function toolbar({ model, watch, mirror }, toCanvas) {
  const ask = (label, title, action) =>
    button(label, title, () => {
      send(model, action);
      toCanvas();
    });
  const [undo, redo] = [ask("Undo", "", "undo"), ask("Redo", "", "redo")];
  const remove = ask("Delete", "Delete the selection (Delete)", "delete");
  const cut = ask("Cut out", "Keep only the selection and what lies between", "cut");
  const run = ask("Run", "Run the graph (R)", "run");
  run.classList.add("wb-primary");
  const size = h("span.wb-muted");
  const errors = h("button.wb-link.wb-errors", {
    onclick: () => send(model, "reveal", { node: model.get("status").problems[0].node }),
  });
  const code = button("Code", "The Python that builds this graph", () =>
    update(model, { show_code: !model.get("show_code") }),
  );
  const backend = h("select.wb-input", {
    "aria-label": "Backend",
    onchange: () => update(model, { backend: backend.value }),
  });
  const save = () => send(model, "save", { path: path.value });
  const path = h("input.wb-input.wb-path", {
    "aria-label": "File name",
    title: "A name that ends in .onnx or .py",
    oninput: () => askAndShow("file_name", { text: path.value }),
    onkeydown: (event) => event.key === "Enter" && save(),
  });
  const askAndShow = mirror(["file_name"], () => {
    if (path.value !== model.get("file_name")) path.value = model.get("file_name");
  });

  watch("status", (status) => {
    Object.assign(undo, { disabled: !status.undo, title: `Undo (Ctrl+Z): ${status.undo}` });
    Object.assign(redo, { disabled: !status.redo, title: `Redo (Ctrl+Shift+Z): ${status.redo}` });
    size.textContent = status.errors ? "" : status.size;
    errors.textContent = status.errors
      ? `${status.errors} error${status.errors > 1 ? "s" : ""}`
      : "";
  });
  watch("form", ({ count }) => (remove.disabled = cut.disabled = !count));
  watch("show_code", (isShown) => setPressed(code, isShown));
  watch("backend", (chosen) =>
    fill(
      backend,
      [...new Set([...BACKENDS, chosen])].map((name) =>
        h("option", { selected: name === chosen }, name),
      ),
    ),
  );
  return h("div.wb-bar", [
    h("span.wb-joined", undo, redo),
    h("span.wb-joined", remove, cut),
    h("span.wb-grow.wb-clip", errors, " ", size),
    code,
    h("span.wb-joined", path, button("Save", "Write the model, or its code", save)),
    h("span.wb-running", backend, run),
  ]);
}

function codeDrawer({ watch }) {
  const text = h("pre.wb-mono.wb-scroll", { tabIndex: 0, "aria-label": "Code" });
  const copy = button("Copy", "Copy the code", () => {
    getSelection().selectAllChildren(text); // all that a page served without HTTPS can do
    navigator.clipboard?.writeText(text.textContent);
  });
  const drawer = h("div.wb-drawer", text, copy);
  watch("listing", (listing) => (text.textContent = listing));
  watch("show_code", (isShown) => (drawer.hidden = !isShown));
  return drawer;
}

/** A run's outputs, a saved file's name, or a question with its answers as buttons. */
function noticeBar({ model, watch }) {
  const bar = h("div.wb-notice", { role: "status" });
  watch("notice", ({ text, action, options = [], outputs = [] }) => {
    const answers = options.map(({ label, ...args }) =>
      button(label, "", () => send(model, action, args)),
    );
    const lines = outputs.map(({ name, values }) =>
      h("div.wb-mono.wb-clip", h("b", name), " = ", values),
    );
    const dismiss = iconButton("close", "Dismiss", () => send(model, "dismiss"));
    fill(bar, h("div.wb-grow", h("div.wb-question", h("span", text), answers), lines), dismiss);
    bar.hidden = !text;
    // Not away from a field, where the next Enter or space would answer a question not yet read.
    if (!document.activeElement?.matches("input")) answers[0]?.focus({ preventScroll: true });
  });
  return bar;
}
