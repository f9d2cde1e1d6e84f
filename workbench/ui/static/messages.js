// The ways to talk to the Python widget (see view.py).

import { h } from "./dom.js";

const LINK_LIFETIME = 60e3;

/** Calls `on_<action>` of the Python widget. */
export function send(model, action, args = {}) {
  model.send({ action, arguments: args });
}

/** Sets traits of the Python widget. */
export function update(model, traits) {
  for (const [name, value] of Object.entries(traits)) model.set(name, value);
  model.save_changes();
}

/** Hears custom messages until the function that it returns is called. */
export function listen(model, receive) {
  model.on("msg:custom", receive);
  return () => model.off("msg:custom", receive);
}

/**
 * A pick shows at once, before Python hears of it. The answer to an earlier pick would then take
 * the selection back, so `whenAnswered(show)` puts `show` off until the last pick is answered.
 */
export function picker(model) {
  let awaited = null;
  const held = new Set();
  const dispose = listen(model, ({ pong }) => {
    if (pong !== awaited) return;
    awaited = null;
    held.forEach((show) => held.delete(show) && show());
  });
  const pick = (args, action = "pick") => {
    send(model, action, args);
    awaited = String(Math.random()); // other views of this widget hear the answer too
    model.send({ ping: awaited });
  };
  const whenAnswered = (show) => (awaited ? held.add(show) : show());
  return { pick, whenAnswered, dispose };
}

/** `request(args)` calls `on_export`, and the browser saves the file that comes back. */
export function downloads(model) {
  let isWaiting = false; // other views of this widget hear the answer too
  const dispose = listen(model, ({ file }, buffers) => {
    if (!isWaiting || !file) return;
    isWaiting = false;
    const href = URL.createObjectURL(new Blob(buffers));
    h("a", { href, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(href), LINK_LIFETIME);
  });
  const request = (args) => {
    isWaiting = true;
    send(model, "export", args);
  };
  return { request, dispose };
}
