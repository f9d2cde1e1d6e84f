// The ways to talk to the Python widget (see view.py).

import { h } from "./dom.js";

const LINK_LIFETIME = 60e3;

/** For each view's model, the version that is on screen, which may lag behind the model's. */
export const shownVersions = new WeakMap();

/** Calls `on_<action>` of the Python widget. A `ping` comes back once that is done. */
export function send(model, action, args = {}, ping = undefined) {
  model.send({ action, arguments: args, version: shownVersions.get(model), ping });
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
 * A pick, a tick or typed text shows at once, before Python hears of it. The answer to an earlier
 * message would then take it back. So it is sent with `ask`, and `whenAnswered(show)` puts `show`
 * off until the last one is answered.
 */
export function picker(model) {
  let awaited = null;
  const held = new Set();
  const dispose = listen(model, ({ pong }) => {
    if (pong !== awaited) return;
    awaited = null;
    for (const show of [...held]) {
      held.delete(show);
      whenAnswered(show);
    }
  });
  const ask = (action, args = {}) => {
    awaited = String(Math.random()); // other views of this widget hear the answer too
    send(model, action, args, awaited);
  };
  const pick = (args, action = "pick") => ask(action, args);
  const whenAnswered = (show) => (awaited ? held.add(show) : show());
  return { ask, pick, whenAnswered, isWaiting: () => awaited !== null, dispose };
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
